# Its controller must pass on streams unbuffered, WebSockets, and bodies of 500 MB.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: wakeful, namespace: wakeful}
spec:
  tls:
    - {hosts: [wakeful.example.com], secretName: tls}
    - {hosts: ["*.preview.example.net"], secretName: preview-tls}
  rules:
    - host: wakeful.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: session, port: {name: public}}}}
    # The apps that agents build. Their domain should share no registered name with your other sites.
    - host: "*.preview.example.net"
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: session, port: {name: public}}}}
