import { isAdmin } from "./lib/me.js";

const SECTIONS = [
  { path: "sessions", name: "Sessions", symbol: "pulse", key: "s" },
  { path: "agents", name: "Agents", symbol: "agent", key: "a" },
  { path: "environments", name: "Environments", symbol: "box", key: "e" },
  { path: "deployments", name: "Deployments", symbol: "clock", key: "d" },
  { path: "vaults", name: "Vaults", symbol: "lock", key: "v" },
  { path: "memory", name: "Memory", symbol: "book", key: "m" },
  { path: "webhooks", name: "Webhooks", symbol: "bolt", key: "w", needsAdmin: true },
  { path: "keys", name: "Keys", symbol: "key", key: "k", needsAdmin: true },
];

export const sections = () => SECTIONS.filter(({ needsAdmin }) => isAdmin() || !needsAdmin);
