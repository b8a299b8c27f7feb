// Comments on the lines of a diff. Drafts stay in the browser until they are sent as one revision.

const form = document.getElementById("revision");
const { change, snapshot, comments: commentsField, text: textField } = form.elements;
const storageKey = `comments ${change.value} ${snapshot.value}`;
const draft = JSON.parse(localStorage.getItem(storageKey)) ?? { text: "", comments: {} };

function describeLine(line) {
  const { old: oldNumber, new: newNumber } = line.firstElementChild.dataset;
  const { path } = line.parentElement.dataset;
  const code = line.lastElementChild.textContent.slice(0, 300);
  const fields = { path, line: Number(newNumber || oldNumber), is_removed: !newNumber, code };
  return [`${oldNumber} ${newNumber} ${path}`, fields];
}

function saveDraft() {
  const comments = Object.values(draft.comments);
  commentsField.value = JSON.stringify(comments);
  form.querySelector("[value=revise]").textContent =
    `Request changes${comments.length ? ` (${comments.length})` : ""}`;
  if (comments.length || draft.text) localStorage.setItem(storageKey, JSON.stringify(draft));
  else localStorage.removeItem(storageKey);
}

function openEditor(line) {
  if (line.nextElementSibling?.matches(".comment")) return line.nextElementSibling;
  const [key, fields] = describeLine(line);
  const editor = Object.assign(document.createElement("textarea"), {
    className: "comment",
    value: draft.comments[key]?.text ?? "",
    placeholder: "What should change here?",
    ariaLabel: `Comment on ${fields.path}:${fields.line}`,
  });
  editor.oninput = () => {
    if (editor.value.trim()) draft.comments[key] = { ...fields, text: editor.value };
    else delete draft.comments[key];
    saveDraft();
  };
  editor.onkeydown = ({ key: pressedKey, ctrlKey, metaKey }) => {
    const isDone = pressedKey === "Escape" || (pressedKey === "Enter" && (ctrlKey || metaKey));
    if (isDone) line.firstElementChild.focus();
    if (isDone && !editor.value.trim()) editor.remove();
  };
  line.after(editor);
  return editor;
}

document.getElementById("review").addEventListener("click", ({ target }) => {
  if (!target.matches(".line > button")) return;
  for (const editor of document.querySelectorAll(".comment")) if (!editor.value) editor.remove();
  openEditor(target.parentElement).focus();
});
textField.addEventListener("input", () => {
  draft.text = textField.value;
  saveDraft();
});
form.addEventListener("submit", (event) => {
  const hasDraft = draft.text.trim() || Object.keys(draft.comments).length;
  const question = "Your comments have not been sent. Land the change without them?";
  if (event.submitter.value === "approve" && hasDraft && !confirm(question)) event.preventDefault();
});
form.addEventListener("reset", () => {
  Object.assign(draft, { text: "", comments: {} });
  for (const editor of document.querySelectorAll(".comment")) editor.remove();
  saveDraft();
});

textField.value = draft.text;
for (const line of document.querySelectorAll(".line")) {
  if (describeLine(line)[0] in draft.comments) openEditor(line);
}
saveDraft();
