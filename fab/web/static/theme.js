// A blocking script, so that the stored theme applies before the first paint.
document.documentElement.dataset.theme = localStorage.theme ?? "";

document.addEventListener("click", (event) => {
  if (!event.target.closest("#theme")) return;
  const { dataset } = document.documentElement;
  const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (dataset.theme || systemTheme) === "dark" ? "light" : "dark";
  localStorage.theme = dataset.theme = theme === systemTheme ? "" : theme;
});
