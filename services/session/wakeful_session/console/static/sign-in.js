import { post, PROOF, WORKSPACE } from "./lib/api.js";
import { h } from "./lib/dom.js";
import { form } from "./ui/forms.js";
import { notice } from "./ui/parts.js";

export const brand = () => h("span.brand", h("img", { src: "/console/static/icon.svg", alt: "" }), "Wakeful");

async function signIn(path, headers) {
  sessionStorage.removeItem(WORKSPACE);
  localStorage.setItem(PROOF, (await post(path, {}, headers)).proof);
}

/** Signs in with the link in the address, if there is one. Returns what went wrong. */
export async function followLink() {
  const secret = /^#link=(\w*)/.exec(location.hash)?.[1];
  if (secret === undefined) return;
  history.replaceState(null, "", location.pathname + location.search);
  return signIn("/console/sign-in/link", { "x-wakeful-link": secret }).catch((error) => error.message);
}

export async function signOut() {
  await post("/console/sign-out").catch((error) => error.status === 401 || Promise.reject(error));
  localStorage.removeItem(PROOF);
  sessionStorage.clear();
  location.assign("/console");
}

export function signInPage(problem) {
  async function submit({ key }) {
    if (!/^[\x20-\x7e]+$/.test(key)) throw new Error("The API key is not valid: it has a character that no key has.");
    await signIn("/console/sign-in", { "x-api-key": key });
    location.reload();
  }
  document.title = "Sign in · Wakeful";
  return h(
    "main.sign-in",
    brand(),
    h(
      ".card",
      h("h1", "Sign in"),
      problem && notice("warn", problem),
      form(
        [{ name: "key", label: "API key", type: "password", required: true, placeholder: "wk_…" }],
        "Sign in",
        submit,
      ),
    ),
    h(
      "p.muted",
      "On the server's own machine, open the link that ",
      h("code", "wakeful serve"),
      " printed. It also says where the key is.",
    ),
  );
}
