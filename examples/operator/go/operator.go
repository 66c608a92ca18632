package operator

import (
	"context"
	"errors"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// AddTo gives a manager the controller and the webhook.
func AddTo(manager ctrl.Manager) error {
	addToScheme(manager.GetScheme())
	return errors.Join(
		ctrl.NewControllerManagedBy(manager).For(&Website{}).Owns(&appsv1.Deployment{}).Complete(reconciler{manager.GetClient()}),
		ctrl.NewWebhookManagedBy(manager, &Website{}).WithValidator(validator{}).Complete(),
	)
}

type reconciler struct{ client.Client }

func (r reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var site Website
	if err := r.Get(ctx, request.NamespacedName, &site); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: site.Namespace, Name: site.Name}}
	_, err := ctrl.CreateOrUpdate(ctx, r.Client, deployment, func() error {
		labels := map[string]string{"website": site.Name}
		deployment.Spec.Replicas = &site.Spec.Replicas
		deployment.Spec.Selector = &metav1.LabelSelector{MatchLabels: labels}
		deployment.Spec.Template.Labels = labels
		deployment.Spec.Template.Spec.Containers = []corev1.Container{{Name: "web", Image: site.Spec.Image}}
		return ctrl.SetControllerReference(&site, deployment, r.Scheme())
	})
	if err != nil {
		return ctrl.Result{}, err
	}
	site.Status.Ready = deployment.Status.ReadyReplicas
	return ctrl.Result{}, r.Status().Update(ctx, &site)
}

type validator struct{}

func (validator) ValidateCreate(_ context.Context, site *Website) (admission.Warnings, error) {
	if strings.HasSuffix(site.Spec.Image, ":latest") {
		return nil, errors.New("pin the image to a version")
	}
	return nil, nil
}

func (v validator) ValidateUpdate(ctx context.Context, _, site *Website) (admission.Warnings, error) {
	return v.ValidateCreate(ctx, site)
}

func (validator) ValidateDelete(context.Context, *Website) (admission.Warnings, error) {
	return nil, nil
}
