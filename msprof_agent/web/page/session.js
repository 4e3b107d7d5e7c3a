/** The sign-in. The browser keeps the token, so it holds in every tab until it is ended in any. */

import { element, hint, section } from "./dom.js";

const TOKEN_KEY = "msprof-agent token";

/** Announces `change` when any tab signs in or out, and `refusal` when the aggregator refuses the token. */
export const session = new EventTarget();

window.addEventListener("storage", () => session.dispatchEvent(new Event("change")));

export function token() {
  return localStorage.getItem(TOKEN_KEY);
}

export function signOut() {
  localStorage.removeItem(TOKEN_KEY);
  session.dispatchEvent(new Event("change"));
}

export function signInForm() {
  const field = element("input", { type: "password", required: true, autocomplete: "current-password" });
  const refusal = "The aggregator refused that token.";
  const form = element(
    "form",
    { className: "sign-in" },
    section(
      "This aggregator needs a token",
      hint("It is in the file that the aggregator's setting http_token_file names."),
      token() !== null && element("p", { className: "notice bad", role: "alert" }, refusal),
      element("label", {}, "Token", field),
      element("button", { className: "primary" }, "Sign in"),
    ),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    localStorage.setItem(TOKEN_KEY, field.value.trim());
    session.dispatchEvent(new Event("change"));
  };
  return form;
}
