"""Stands in for a network plugin that enforces NetworkPolicies, by turning them into nftables rules in the node.

Like some real ones, it learns of a pod only once that runs. The node itself may always reach a pod.
"""

import json
import threading
from contextlib import suppress

import httpx

_POLICIES = "/apis/networking.k8s.io/v1/networkpolicies"
_DIRECTIONS = {"Egress": ("to", "saddr", "daddr"), "Ingress": ("from", "daddr", "saddr")}


class Enforcer:
    def __init__(self, node):
        self._node = node
        self._objects = {"/api/v1/pods": {}, "/api/v1/namespaces": {}, _POLICIES: {}}
        self._rules, self._lock, self._is_stopped = "", threading.Lock(), False
        self.ignored_namespaces = set()  # Their policies are accepted and not enforced.
        for path in self._objects:
            threading.Thread(target=self._follow, args=[path], daemon=True).start()

    def stop(self):
        with self._lock:
            self._is_stopped = True

    def _follow(self, path):
        query = {"watch": "true", "resourceVersion": "0", "timeoutSeconds": 86_400}
        with suppress(httpx.HTTPError), self._node.api.stream("GET", path, params=query, timeout=None) as response:
            for change in map(json.loads, response.iter_lines()):
                with self._lock:
                    uid = change["object"]["metadata"]["uid"]
                    self._objects[path][uid] = change["object"]
                    if change["type"] == "DELETED":
                        del self._objects[path][uid]
                    if not self._is_stopped and (rules := self._compile()) != self._rules:
                        self._node.inside("nft", "-f", "-", input=rules)
                        self._rules = rules

    def _compile(self):
        chains = "\n".join(f"chain {each} {{\n{self._chain(each)}\n}}" for each in _DIRECTIONS)
        replies = "ct state established,related accept"
        return f"""add table ip policies\ndelete table ip policies\ntable ip policies {{\n{chains}
            chain forward {{ type filter hook forward priority 0; {replies}; jump Egress; jump Ingress; }}
            chain input {{ type filter hook input priority 0; {replies}; jump Egress; }}\n}}\n"""

    def _chain(self, direction):
        peers_key, own_end, other_end = _DIRECTIONS[direction]
        allowed, isolated = [], set()
        for policy in self._objects[_POLICIES].values():
            namespace, spec = policy["metadata"]["namespace"], policy["spec"]
            subjects = self._addresses({"podSelector": spec["podSelector"]}, namespace)
            if not subjects or direction not in spec["policyTypes"] or namespace in self.ignored_namespaces:
                continue
            isolated |= subjects
            for rule in spec.get(direction.lower(), ()):
                peers = {each for peer in rule.get(peers_key, ()) for each in self._addresses(peer, namespace)}
                if peers or not rule.get(peers_key):
                    ends = f"ip {own_end} {_set(subjects)}" + (f" ip {other_end} {_set(peers)}" if peers else "")
                    ports = [f"{port['protocol'].lower()} dport {port['port']}" for port in rule.get("ports", ())]
                    allowed += [f"{ends} {port} return" for port in ports or [""]]
        return "\n".join(allowed + ([f"ip {own_end} {_set(isolated)} drop"] if isolated else []))

    def _addresses(self, peer, own_namespace):
        if "ipBlock" in peer:
            return {peer["ipBlock"]["cidr"]}
        namespaces = {own_namespace}
        if "namespaceSelector" in peer:
            known = self._objects["/api/v1/namespaces"].values()
            namespaces = {each["metadata"]["name"] for each in known if _matches(peer["namespaceSelector"], each)}
        return {
            pod["status"]["podIP"]
            for pod in self._objects["/api/v1/pods"].values()
            if pod["metadata"]["namespace"] in namespaces
            and "podIP" in pod["status"]
            and _matches(peer.get("podSelector", {}), pod)
        }


def _matches(selector, thing):
    assert "matchExpressions" not in selector, "only matchLabels is implemented"
    return selector.get("matchLabels", {}).items() <= thing["metadata"].get("labels", {}).items()


def _set(addresses):
    return f"{{ {', '.join(sorted(addresses))} }}"
