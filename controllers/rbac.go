package controllers

// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusterclasses;machinepools,verbs=get;list;watch
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters;machinedeployments;machinesets,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=machines,verbs=get;list;watch;patch;delete
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=clusters/status;machinepools/status;machinedeployments/status;machinesets/status;machines/status,verbs=patch
// +kubebuilder:rbac:groups=controlplane.cluster.x-k8s.io;infrastructure.cluster.x-k8s.io,resources=*,verbs=get;list;watch
// +kubebuilder:rbac:groups=bootstrap.cluster.x-k8s.io,resources=ck8sconfigtemplates;eksconfigtemplates;gkeconfigtemplates;k0sworkerconfigtemplates;kthreesconfigtemplates;kubeadmconfigtemplates;microk8sconfigtemplates;nodeadmconfigtemplates;rke2configtemplates;talosconfigtemplates,verbs=get;list;watch
// +kubebuilder:rbac:groups=admissionregistration.k8s.io,resources=mutatingwebhookconfigurations;validatingwebhookconfigurations,resourceNames=capi-preflight-mutating-webhook-configuration;capi-preflight-validating-webhook-configuration,verbs=get;list;patch
// +kubebuilder:rbac:groups=apiextensions.k8s.io,resources=customresourcedefinitions,verbs=get;list;watch
// +kubebuilder:rbac:groups=preflight.cluster.x-k8s.io,resources=preflightpolicies;machinehooks;rolloutpolicies;preflightoverrides,verbs=get;list;watch
// +kubebuilder:rbac:groups=preflight.cluster.x-k8s.io,resources=preflightpolicies/status;machinehooks/status;rolloutpolicies/status;preflightoverrides/status,verbs=patch
// +kubebuilder:rbac:groups=preflight.cluster.x-k8s.io,resources=rolloutruns,verbs=get;list;watch;create;update;delete
// +kubebuilder:rbac:groups=batch,resources=jobs,verbs=list;watch;delete
// +kubebuilder:rbac:groups="",resources=events;namespaces,verbs=list;watch
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch
// +kubebuilder:rbac:groups=authentication.k8s.io,resources=tokenreviews,verbs=create
// +kubebuilder:rbac:groups=authorization.k8s.io,resources=subjectaccessreviews,verbs=create
