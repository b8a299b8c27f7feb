// Submits forms without leaving the page, and handles the keyboard shortcuts.
import { followUpdates } from "./live.js";

const TOAST_DURATION_MS = 6000;
const pendingForms = new WeakSet();
let toastTimer;

function showToast(message, isError) {
  const toast = document.getElementById("toast");
  Object.assign(toast, { textContent: message, hidden: false, className: isError ? "error" : "" });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.hidden = true), TOAST_DURATION_MS * (isError ? 3 : 1));
}

async function submitForm(event) {
  const form = event.target;
  if (event.defaultPrevented) return;
  event.preventDefault();
  if (pendingForms.has(form)) return;
  pendingForms.add(form);
  const card = form.closest("[data-version]");
  try {
    const body = new URLSearchParams(new FormData(form, event.submitter));
    const headers = { Accept: "application/json" };
    const response = await fetch("/actions", { method: "POST", body, headers });
    if (response.status === 401) return showToast("The token has expired. Open the new URL.", true);
    showToast((await response.json()).message, !response.ok);
    if (response.ok) {
      form.reset();
      if (card?.classList.contains("outdated")) card.remove();
    }
  } catch {
    showToast("The server did not respond. Check that fab web is running.", true);
  } finally {
    pendingForms.delete(form);
  }
}

function moveFocus(step) {
  const items = [...document.querySelectorAll("[data-item]")];
  const container = document.activeElement.closest("article, li, .line, .comment");
  const line = container?.matches(".comment") ? container.previousElementSibling : container;
  const index = items.indexOf(line?.querySelector("[data-item]") ?? document.activeElement);
  const item = items[index < 0 ? 0 : index + step];
  item?.focus({ preventScroll: true });
  item?.scrollIntoView({ block: "nearest" });
}

function handleKey(event) {
  const { key, target } = event;
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  if (target.matches("textarea")) {
    if (key === "Escape") target.blur();
    if (key === "Enter" && hasModifier) target.form?.requestSubmit(target.nextElementSibling);
    return;
  }
  if (hasModifier) return;
  const shortcut = document.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (key === "j" || key === "k") moveFocus(key === "j" ? 1 : -1);
  else if (shortcut?.matches("textarea")) shortcut.focus();
  else if (shortcut) shortcut.click();
  else return;
  event.preventDefault();
}

document.addEventListener("submit", submitForm);
document.addEventListener("keydown", handleKey);
document.querySelector(".tabs [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
followUpdates();
