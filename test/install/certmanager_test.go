//go:build linux

package install

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"reflect"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

// standInForCertManager does the two things that the manifests ask of cert-manager, whose programs are not in its Go
// module. It issues each Certificate whose Secret is missing or marked for renewal, and injects the CA where asked.
func standInForCertManager(c client.Client) {
	ctx := context.Background()
	for ; ; time.Sleep(500 * time.Millisecond) {
		certificates := &unstructured.UnstructuredList{}
		certificates.SetGroupVersionKind(certManager.WithKind("CertificateList"))
		// Whatever fails is tried again, and a test that needs it times out.
		_ = c.List(ctx, certificates)
		for _, certificate := range certificates.Items {
			if secret, err := issue(ctx, c, &certificate); err == nil {
				inject(ctx, c, certificate.GetNamespace()+"/"+certificate.GetName(), secret.Data["ca.crt"])
			}
		}
	}
}

var certManager = schema.GroupVersion{Group: "cert-manager.io", Version: "v1"}

// renewAnnotation on a Secret has it issued anew. As with cert-manager, that has a new key unless its rotationPolicy is Never.
const renewAnnotation = "test.example.com/renew"

func issue(ctx context.Context, c client.Client, certificate *unstructured.Unstructured) (*corev1.Secret, error) {
	field := func(obj *unstructured.Unstructured, path ...string) string {
		value, _, _ := unstructured.NestedString(obj.Object, append([]string{"spec"}, path...)...)
		return value
	}
	named := func(name string) client.ObjectKey {
		return client.ObjectKey{Namespace: certificate.GetNamespace(), Name: name}
	}
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: certificate.GetNamespace(), Name: field(certificate, "secretName")}}
	_, err := controllerutil.CreateOrUpdate(ctx, c, secret, func() error {
		if len(secret.Data) > 0 && !metav1.HasAnnotation(secret.ObjectMeta, renewAnnotation) {
			return nil
		}
		issuer, ca := &unstructured.Unstructured{}, &corev1.Secret{}
		issuer.SetGroupVersionKind(certManager.WithKind("Issuer"))
		if err := c.Get(ctx, named(field(certificate, "issuerRef", "name")), issuer); err != nil {
			return err
		}
		if name := field(issuer, "ca", "secretName"); name != "" {
			if err := c.Get(ctx, named(name), ca); err != nil {
				return err
			}
		}
		template := &x509.Certificate{Subject: pkix.Name{CommonName: field(certificate, "commonName")}, BasicConstraintsValid: true}
		template.DNSNames, _, _ = unstructured.NestedStringSlice(certificate.Object, "spec", "dnsNames")
		template.IsCA, _, _ = unstructured.NestedBool(certificate.Object, "spec", "isCA")
		var err error
		secret.Annotations = nil
		var kept []byte
		if field(certificate, "privateKey", "rotationPolicy") == "Never" {
			kept = secret.Data[corev1.TLSPrivateKeyKey]
		}
		secret.Data, err = sign(template, ca.Data, kept)
		return err
	})
	return secret, err
}

// sign returns the data of a Secret. With no CA, the certificate signs itself. With no key to keep, it gets a new one.
func sign(template *x509.Certificate, ca map[string][]byte, keptKey []byte) (map[string][]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), nil)
	if err != nil {
		return nil, err
	}
	if kept, err := keyutil.ParsePrivateKeyPEM(keptKey); err == nil {
		key = kept.(*ecdsa.PrivateKey)
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Minute), time.Now().Add(24*time.Hour)
	signer := tls.Certificate{Leaf: template, PrivateKey: key}
	if ca != nil {
		if signer, err = tls.X509KeyPair(ca[corev1.TLSCertKey], ca[corev1.TLSPrivateKeyKey]); err != nil {
			return nil, err
		}
	}
	der, errSign := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	keyPEM, errKey := keyutil.MarshalPrivateKeyToPEM(key)
	data := map[string][]byte{corev1.TLSCertKey: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), corev1.TLSPrivateKeyKey: keyPEM, "ca.crt": ca["ca.crt"]}
	if ca == nil {
		data["ca.crt"] = data[corev1.TLSCertKey]
	}
	return data, errors.Join(errSign, errKey)
}

func inject(ctx context.Context, c client.Client, from string, bundle []byte) {
	crds := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "apiextensions.k8s.io/v1", Kind: "CustomResourceDefinitionList"}}
	for _, list := range []client.ObjectList{&admissionv1.MutatingWebhookConfigurationList{}, &admissionv1.ValidatingWebhookConfigurationList{}, crds} {
		_ = c.List(ctx, list)
		_ = meta.EachListItem(list, func(item runtime.Object) error {
			obj := item.(client.Object)
			if obj.GetAnnotations()["cert-manager.io/inject-ca-from"] != from {
				return nil
			}
			before := obj.DeepCopyObject().(client.Object)
			switch o := obj.(type) {
			case *admissionv1.MutatingWebhookConfiguration:
				for i := range o.Webhooks {
					o.Webhooks[i].ClientConfig.CABundle = bundle
				}
			case *admissionv1.ValidatingWebhookConfiguration:
				for i := range o.Webhooks {
					o.Webhooks[i].ClientConfig.CABundle = bundle
				}
			default:
				return injectIntoCRD(ctx, c, obj, bundle)
			}
			if reflect.DeepEqual(before, obj) {
				return nil
			}
			return c.Patch(ctx, obj, client.StrategicMergeFrom(before))
		})
	}
}

// injected has the generation of each CRD as it was last seen with its CA. They are too large to be read twice a second.
var injected = map[string]int64{}

func injectIntoCRD(ctx context.Context, c client.Client, named client.Object, bundle []byte) error {
	if injected[named.GetName()] == named.GetGeneration() {
		return nil
	}
	crd := &apiextensionsv1.CustomResourceDefinition{}
	if err := c.Get(ctx, client.ObjectKeyFromObject(named), crd); err != nil {
		return err
	}
	if hook := crd.Spec.Conversion.Webhook; hook != nil {
		hook.ClientConfig.CABundle = bundle
		if err := c.Update(ctx, crd); err != nil {
			return err
		}
	}
	injected[crd.Name] = crd.Generation
	return nil
}
