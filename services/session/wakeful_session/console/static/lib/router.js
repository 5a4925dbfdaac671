// Shows the page for the address. A page is `async ({params, query, signal}) => element`.

let routes, present, current;

export function startRouting(table, show) {
  [routes, present] = [table, show];
  addEventListener("popstate", refresh);
  addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='/console']");
    if (!link || event.defaultPrevented || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    go(link.getAttribute("href"));
  });
  return refresh();
}

export function go(address) {
  history.pushState(null, "", address);
  return refresh();
}

/** Keeps a page's own state in its address, so that it can be reloaded and shared. */
export function remember(changes) {
  const url = new URL(location);
  for (const [name, value] of Object.entries(changes))
    value ? url.searchParams.set(name, value) : url.searchParams.delete(name);
  history.replaceState(null, "", url);
}

export async function refresh() {
  current?.abort();
  const { signal } = (current = new AbortController());
  const [section = "", ...params] = location.pathname.split("/").filter(Boolean).slice(1);
  const page = routes[[section, ...params.map(() => "*")].join("/")];
  const query = Object.fromEntries(new URLSearchParams(location.search));
  const outcome = await (page instanceof Function
    ? page({ params, query, signal }).catch((error) => error)
    : new Error("There is no such page."));
  if (!signal.aborted) present(outcome, section);
}
