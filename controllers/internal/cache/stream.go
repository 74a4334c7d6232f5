package cache

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	kjson "sigs.k8s.io/json"

	"github.com/capi-preflight/cluster-api-preflight/preflight/observe"
)

// streamer lists the kinds of Cluster API and its providers an item at a time, and trims each as it arrives.
//
// Where an API server cannot send a watch's initial events, client-go reads a whole list, and then
// decodes all of it, before anything is trimmed. That takes several times the memory of the cache
// that results. Asking for pages would avoid it, but those may come from etcd, far more slowly.
type streamer struct {
	client    rest.Interface
	namespace string
}

func newStreamer(config *rest.Config, namespace string) (*streamer, error) {
	config = rest.CopyConfig(config)
	// Compressing a list takes longer than sending it within a cluster.
	config.Timeout, config.DisableCompression = 10*time.Minute, true
	c, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, err
	}
	return &streamer{client: c.RESTClient(), namespace: namespace}, nil
}

func (s *streamer) newInformer(lw toolscache.ListerWatcher, kind runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
	switch kind.(type) {
	case *clusterv1.Cluster, *clusterv1.MachineDeployment, *clusterv1.MachineSet, *clusterv1.Machine, *unstructured.Unstructured:
		lw = &toolscache.ListWatch{
			WatchFuncWithContext: toolscache.ToListerWatcherWithContext(lw).WatchWithContext,
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				return s.list(ctx, kind.(client.Object), options)
			},
		}
	}
	return toolscache.NewSharedIndexInformer(lw, kind, resync, indexers)
}

func (s *streamer) list(ctx context.Context, kind client.Object, options metav1.ListOptions) (runtime.Object, error) {
	gvk := cmp.Or(kind.GetObjectKind().GroupVersionKind(), clusterv1.GroupVersion.WithKind(observe.RefTo(kind).Kind))
	resource, _, _ := strings.Cut(observe.CRDName(gvk.GroupKind()), ".")
	body, err := s.client.Get().AbsPath("/apis", gvk.Group, gvk.Version).
		NamespaceIfScoped(s.namespace, s.namespace != "").Resource(resource).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion).
		SetHeader("Accept", runtime.ContentTypeJSON).Stream(ctx)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	list, err := decodeList(body, kind)
	if err != nil {
		return nil, fmt.Errorf("reading the list of %s: %w", resource, err)
	}
	return list, nil
}

// decodeList is given an empty object of the kind. It reads up to the list's closing brace, so that one cut short is an error, and not a smaller fleet.
func decodeList(body io.Reader, kind client.Object) (*metainternalversion.List, error) {
	list, decoder := &metainternalversion.List{}, kjson.NewDecoderCaseSensitivePreserveInts(body)
	err := within(decoder, func() error {
		switch key, err := decoder.Token(); {
		case err != nil:
			return err
		case key == "metadata":
			return decoder.Decode(&list.ListMeta)
		case key != "items":
			return decoder.Decode(&runtime.RawExtension{})
		}
		return within(decoder, func() error {
			item := kind.DeepCopyObject().(client.Object)
			if err := decoder.Decode(item); err != nil {
				return err
			}
			// A watch's typed objects come without it, and must compare equal.
			item.GetObjectKind().SetGroupVersionKind(kind.GetObjectKind().GroupVersionKind())
			list.Items = append(list.Items, item)
			observe.Trim(item)
			return nil
		})
	})
	if err != nil {
		return nil, err
	}
	return list, nil
}

// within calls next for each member of the JSON object or array that comes next.
func within(decoder kjson.Decoder, next func() error) error {
	if _, err := decoder.Token(); err != nil {
		return err
	}
	for decoder.More() {
		if err := next(); err != nil {
			return err
		}
	}
	_, err := decoder.Token()
	return err
}
