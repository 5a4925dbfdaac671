# The services and their sandboxes, without a database.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [services, sandboxes.yaml]
