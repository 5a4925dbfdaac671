// The blocks of a message or a result.

import { h } from "../lib/dom.js";
import { dialog } from "../ui/forms.js";
import { icon } from "../ui/icons.js";
import { button } from "../ui/parts.js";

export function picture(address) {
  const enlarge = () =>
    dialog("Image", (close) => [h("img.whole", { src: address, alt: "" }), h("footer", button("Close", close))], true);
  return h(
    "button.picture",
    { type: "button", "aria-label": "Enlarge the image", onclick: enlarge },
    h("img", { src: address, alt: "" }),
  );
}

/** All but the text. What is at an address is named, never loaded. */
export function attachments(content) {
  return (content ?? [])
    .filter((block) => block.type !== "text")
    .map(({ type, title, source }) => {
      if (type === "image" && source.type === "base64")
        return picture(`data:${source.media_type};base64,${source.data}`);
      return h(".attachment", icon("file"), title ?? source?.url ?? source?.file_id ?? type);
    });
}
