# Its controller must pass on streams unbuffered, WebSockets, and bodies of 500 MB.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: wakeful, namespace: wakeful}
spec:
  tls:
    - {hosts: [wakeful.example.com], secretName: tls}
  rules:
    - host: wakeful.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: session, port: {name: public}}}}
