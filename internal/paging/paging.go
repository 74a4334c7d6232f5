// Package paging lets client-go's pager read through a controller-runtime client.
package paging

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const pageSize = 1000

// Each visits every item of a list, and returns the list's resource version.
func Each(ctx context.Context, c client.Reader, empty client.ObjectList, options *client.ListOptions, visit func(client.Object) error) (version string, err error) {
	asked := *options
	pages := pager.New(func(ctx context.Context, raw metav1.ListOptions) (runtime.Object, error) {
		page := empty.DeepCopyObject().(client.ObjectList)
		asked.Raw, asked.Limit, asked.Continue = &raw, raw.Limit, raw.Continue
		err := c.List(ctx, page, &asked)
		version = page.GetResourceVersion()
		return page, err
	})
	pages.PageSize, pages.PageBufferSize = pageSize, 0
	if err := pages.EachListItem(ctx, ptr.Deref(options.Raw, metav1.ListOptions{}), func(item runtime.Object) error { return visit(item.(client.Object)) }); err != nil {
		return "", err
	}
	return version, nil
}
