#!/usr/bin/env bash
# A whole Kubernetes node. It is process 1 of new network, mount, UTS and process namespaces, and ends with them.
# Its folder has the configuration. SUBNETS is "LINK PODS SERVICES", each the first three parts of an address.
set -eu
cd "$1"; read -r link pods services <<<"$SUBNETS"; node=$link.2

until ip link set node0 up 2>/dev/null; do sleep 0.02; done  # Our maker moves it here.
ip link set lo up
ip address add "$node/24" dev node0
ip route add "$services.0/24" dev node0
sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.default.disable_ipv6=1
hostname node

mount -t tmpfs none /run
for place in /var/lib /var/log /usr/libexec /opt; do
    mkdir -p "layers$place/upper" "layers$place/work"
    mount -t overlay overlay -o "lowerdir=$place,upperdir=layers$place/upper,workdir=layers$place/work" "$place"
done
mount --make-rshared /
# The kubelet would otherwise set these for the whole machine.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=${setting%=*}
    echo "${setting#*=}" >"${file//\//-}"
    mount --bind "${file//\//-}" "/proc/sys/$file"
done

start() { "$@" >"$1.log" 2>&1 & }
start etcd --data-dir /run/etcd --logger zap
start containerd --config containerd.toml
start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address="$node" --advertise-address="$node" \
    --tls-cert-file=cert.pem --tls-private-key-file=key.pem --token-auth-file=tokens.csv --authorization-mode=RBAC \
    --service-cluster-ip-range="$services.0/24" --service-account-issuer=https://kubernetes.default.svc \
    --service-account-key-file=key.pem --service-account-signing-key-file=key.pem \
    --kubelet-client-certificate=cert.pem --kubelet-client-key=key.pem --kubelet-preferred-address-types=InternalIP
until kubectl --kubeconfig kubeconfig get --raw /readyz >/dev/null 2>&1; do sleep 0.3; done

control=(--kubeconfig kubeconfig --leader-elect=false --secure-port=0)
start kube-controller-manager "${control[@]}" --service-account-private-key-file=key.pem --root-ca-file=cert.pem \
    --horizontal-pod-autoscaler-sync-period=2s --pvclaimbinder-sync-period=1s
start kube-scheduler "${control[@]}"
start kubelet --kubeconfig kubeconfig --config kubelet.json --root-dir "$PWD/kubelet" --cert-dir "$PWD/kubelet-pki" \
    --node-ip "$node"
start kube-proxy --kubeconfig kubeconfig --proxy-mode nftables --cluster-cidr "$pods.0/24" \
    --conntrack-max-per-core 0 --oom-score-adj 0
start coredns -conf Corefile
wait
