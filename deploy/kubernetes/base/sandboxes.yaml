apiVersion: v1
kind: Namespace
metadata:
  name: wakeful-sandboxes
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Nothing leaves, and only the sandbox service comes in. No pod serves anyone until this is shown to hold.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: closed, namespace: wakeful-sandboxes}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: wakeful}}
          podSelector: {matchLabels: {app.kubernetes.io/name: sandbox}}
      ports: [{port: 8430}, {port: 8431}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: sandbox, namespace: wakeful-sandboxes}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, delete]}
  - {apiGroups: [""], resources: [serviceaccounts], resourceNames: [default], verbs: [get]}  # The pods' owner.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: sandbox, namespace: wakeful-sandboxes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandbox}
subjects: [{kind: ServiceAccount, name: sandbox, namespace: wakeful}]
