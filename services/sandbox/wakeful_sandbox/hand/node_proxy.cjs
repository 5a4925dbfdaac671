// Node's own clients (http, https, fetch) ignore the proxy variables. Preloaded through NODE_OPTIONS, this
// sends each outbound connection to a local socket that asks the proxy for a tunnel. TLS is untouched.
"use strict";
const net = require("net");
const tls = require("tls");
const http = require("http");

const dial = net.connect;
const proxy = /^http:/.test(process.env.https_proxy) && new URL(process.env.https_proxy);
const direct = new Set((process.env.no_proxy || "").split(","));
const forwarders = new Map();
const tunnelHosts = new WeakMap();

function forwarder(target) {
  if (!forwarders.has(target)) {
    const path = `\0wakeful-${process.pid}-${Math.random()}`;
    net.createServer({ allowHalfOpen: true }, (client) => tunnel(client, target)).listen({ path, exclusive: true }).unref();
    forwarders.set(target, path);
  }
  return forwarders.get(target);
}

function tunnel(client, target) {
  // Neither socket keeps the program alive: its own end of the connection does.
  const upstream = dial({ host: proxy.hostname, port: proxy.port, allowHalfOpen: true }).unref();
  client.unref().on("error", () => upstream.destroy());
  upstream.on("error", () => client.destroy());
  upstream.write(`CONNECT ${target} HTTP/1.1\r\nHost: ${target}\r\n\r\n`);
  upstream.once("data", (answer) => {
    const accepted = answer.toString("latin1", 9, 12) === "200";
    client.write(accepted ? answer.subarray(answer.indexOf("\r\n\r\n") + 4) : answer);
    client.pipe(upstream).pipe(client);
  });
}

// npm makes its own tunnels, and then forgets the host if that is an IP address, so verification would fail.
function noteTunnel(socket) {
  socket.write = function (data, ...rest) {
    delete socket.write;
    tunnelHosts.set(socket, /^CONNECT \[?(\S+?)\]?:\d+ /.exec(data)?.[1]);
    return socket.write(data, ...rest);
  };
  return socket;
}

function throughProxy(connect) {
  return function (...args) {
    const [first, second] = args;
    const given = typeof first === "object" ? first : { port: first, host: second, ...args.find((arg) => typeof arg === "object") };
    const { host, port } = given || {};
    if (host === proxy.hostname && String(port) === proxy.port) return noteTunnel(connect.apply(this, args));
    if (!host && tunnelHosts.get(given?.socket)) args[0] = { ...given, host: tunnelHosts.get(given.socket) };
    if (typeof host !== "string" || direct.has(host) || !Number(port) || given.socket || given.path) {
      return connect.apply(this, args);
    }
    const path = forwarder(net.isIPv6(host) ? `[${host}]:${port}` : `${host}:${port}`);
    return connect.call(this, { ...given, path }, args.find((arg) => typeof arg === "function"));
  };
}

if (proxy) {
  net.connect = net.createConnection = http.Agent.prototype.createConnection = throughProxy(net.connect);
  tls.connect = throughProxy(tls.connect);
}
