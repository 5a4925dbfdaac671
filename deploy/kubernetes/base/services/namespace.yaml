apiVersion: v1
kind: Namespace
metadata:
  name: wakeful
  labels:
    pod-security.kubernetes.io/enforce: restricted
