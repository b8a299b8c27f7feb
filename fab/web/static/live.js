// Applies the server's updates to the live region, and keeps focus, scrolling and typed text.

const hasInput = (element) =>
  [...element.querySelectorAll("textarea, :checked:enabled")].some((field) => field.value);

const isAtEnd = (element) => element.scrollHeight - element.scrollTop - element.clientHeight < 40;

function updateNode(current, next) {
  if (current.isEqualNode(next) || current.nodeName === "TEXTAREA") return;
  if (current.nodeType !== Node.ELEMENT_NODE) {
    current.nodeValue = next.nodeValue;
    return;
  }
  // Text that was typed for one question must not become the answer to the next.
  if (current.dataset.version !== next.dataset.version && hasInput(current)) {
    current.classList.add("outdated");
    return;
  }
  const isFollowing = "follow" in current.dataset && isAtEnd(current);
  for (const name of current.getAttributeNames()) {
    if (!next.hasAttribute(name)) current.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  }
  updateChildren(current, next);
  if (isFollowing) current.scrollTop = current.scrollHeight;
}

// Children are matched by id, or else by their order among the siblings of the same kind.
function indexChildren(parent) {
  const counts = {};
  const getKey = (node) => {
    const kind = node.id ? `#${node.id}` : `${node.nodeName} ${node.getAttribute?.("value") ?? ""}`;
    counts[kind] = (counts[kind] ?? 0) + 1;
    return `${kind} ${counts[kind]}`;
  };
  const isSignificant = (node) => node.nodeValue !== "\n" || !parent.matches("ul, ol, main");
  return new Map([...parent.childNodes].filter(isSignificant).map((node) => [getKey(node), node]));
}

function updateChildren(current, next) {
  const [existing, expected] = [indexChildren(current), indexChildren(next)];
  const kept = new Set([...expected.keys()].map((key) => existing.get(key)));
  for (const node of [...current.childNodes]) if (!kept.has(node)) node.remove();
  let position = current.firstChild;
  for (const [key, node] of expected) {
    const match = existing.get(key);
    if (match) updateNode(match, node);
    if (match && match === position) position = position.nextSibling;
    else current.insertBefore(match ?? node, position);
  }
}

function applyUpdate(html) {
  const template = Object.assign(document.createElement("template"), { innerHTML: html });
  const [live, focused] = [document.getElementById("live"), document.activeElement];
  updateNode(live, template.content.firstElementChild);
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  document.title = live.dataset.title;
  const review = document.getElementById("review");
  if (review) {
    document.getElementById("outdated").hidden =
      review.dataset.workVersion === live.dataset.workVersion;
  }
}

export function followUpdates() {
  const notice = document.getElementById("connection");
  let source;
  const connect = () => {
    source?.close();
    // A browser has only six connections for a server, so a hidden tab releases its own.
    if (document.hidden || "static" in document.getElementById("live").dataset) return;
    source = new EventSource(location.pathname + location.search);
    source.onmessage = (event) => {
      notice.hidden = true;
      applyUpdate(JSON.parse(event.data));
    };
    source.onerror = () => {
      notice.hidden = false;
      notice.textContent =
        source.readyState === EventSource.CLOSED
          ? "The server has restarted. Open the new URL that fab web printed."
          : "The server does not respond, so this page may be out of date. Reconnecting…";
    };
  };
  document.addEventListener("visibilitychange", connect);
  addEventListener("beforeunload", () => source && (source.onerror = null));
  for (const log of document.querySelectorAll("[data-follow]")) log.scrollTop = log.scrollHeight;
  connect();
}
