apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: wakeful
resources:
  - namespace.yaml
  - session.yaml
  - harness.yaml
  - sandbox.yaml
  - vault-proxy.yaml
  - secrets.yaml
  - network.yaml
patches:
  - {path: every-deployment.yaml, target: {kind: Deployment}}
configMapGenerator:
  # Every service gets these. An overlay adds its own with `behavior: merge`, and a change restarts the pods.
  - name: settings
    literals:
      - WAKEFUL_SECRETS_DIR=/secrets
      - WAKEFUL_SESSION_URL=http://session:8421
      - WAKEFUL_SANDBOX_URL=http://sandbox:8421
      - WAKEFUL_VAULT_PROXY_URL=http://vault-proxy:8421
      - WAKEFUL_URL=http://session:8420
      - WAKEFUL_SANDBOX=kubernetes
      - WAKEFUL_KUBERNETES_IMAGE=wakeful-sandbox:0.1.0
