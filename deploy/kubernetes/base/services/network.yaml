apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: closed}
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: public-api}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/name: session}}
  ingress:
    - ports: [{port: 8420}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: between-services}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/component: service}}
  ingress:
    - from:
        - podSelector: {matchLabels: {app.kubernetes.io/component: service}}
        - namespaceSelector: {matchLabels: {wakeful.monitoring: "true"}}  # For /metrics. Calls need the token.
      ports: [{port: 8421}]
---
# New sandboxes try this port, and must fail. It is open to all on this side, so only their own policy can stop them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: probe}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/name: sandbox}}
  ingress:
    - ports: [{port: 8422}]  # It is WAKEFUL_KUBERNETES_PROBE_PORT, and answers nothing.
