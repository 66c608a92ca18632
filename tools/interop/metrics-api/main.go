// Command metrics-api is an aggregated API server that serves metrics.k8s.io. Like metrics-server, it is built on
// k8s.io/apiserver, and leaves authentication and authorization to the cluster.
package main

import (
	"context"
	"log"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	metrics "k8s.io/metrics/pkg/apis/metrics/v1beta1"
)

func main() {
	if err := run(server.SetupSignalContext()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	serving := options.NewSecureServingOptions().WithLoopback()
	serving.AddFlags(pflag.CommandLine)
	kubeconfig := pflag.String("kubeconfig", "", "the cluster that it extends")
	pflag.Parse()

	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	scheme.AddKnownTypes(schema.GroupVersion{Group: metrics.GroupName, Version: runtime.APIVersionInternal},
		&metrics.PodMetrics{}, &metrics.PodMetricsList{})
	if err := metrics.AddToScheme(scheme); err != nil {
		return err
	}
	codecs := serializer.NewCodecFactory(scheme)
	config := server.NewConfig(codecs)
	config.EffectiveVersion = compatibility.DefaultBuildEffectiveVersion()
	config.OpenAPIConfig = server.DefaultOpenAPIConfig(definitions, openapi.NewDefinitionNamer(scheme))
	config.OpenAPIV3Config = server.DefaultOpenAPIV3Config(definitions, openapi.NewDefinitionNamer(scheme))

	authentication := options.NewDelegatingAuthenticationOptions()
	authorization := options.NewDelegatingAuthorizationOptions()
	authentication.RemoteKubeConfigFile, authorization.RemoteKubeConfigFile = *kubeconfig, *kubeconfig
	if err := serving.MaybeDefaultWithSelfSignedCerts("metrics.default.svc", nil, nil); err != nil {
		return err
	}
	if err := serving.ApplyTo(&config.SecureServing, &config.LoopbackClientConfig); err != nil {
		return err
	}
	if err := authentication.ApplyTo(&config.Authentication, config.SecureServing, nil); err != nil {
		return err
	}
	if err := authorization.ApplyTo(&config.Authorization); err != nil {
		return err
	}
	cluster, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	if err != nil {
		return err
	}
	api, err := config.Complete(nil).New("metrics-api", server.NewEmptyDelegate())
	if err != nil {
		return err
	}
	group := server.NewDefaultAPIGroupInfo(metrics.GroupName, scheme, metav1.ParameterCodec, codecs)
	group.VersionedResourcesStorageMap["v1beta1"] = map[string]rest.Storage{
		"pods": newPodUsage(kubernetes.NewForConfigOrDie(cluster)),
	}
	if err := api.InstallAPIGroup(&group); err != nil {
		return err
	}
	return api.PrepareRun().RunWithContext(ctx)
}
