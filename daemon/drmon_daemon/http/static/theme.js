// Light or dark: the system's choice, until the reader makes one.

const CHOICES = ["auto", "light", "dark"];
const KEY = "drmon theme";

export function startTheme() {
  const button = document.getElementById("theme");
  const system = matchMedia("(prefers-color-scheme: dark)");
  let choice = "auto";
  try {
    choice = CHOICES.find((name) => name === localStorage.getItem(KEY)) ?? choice;
  } catch {
    // Where storage is forbidden, a choice lasts until the page is reloaded.
  }

  function apply() {
    const automatic = system.matches ? "dark" : "light";
    document.documentElement.dataset.theme = choice === "auto" ? automatic : choice;
    button.textContent = `Theme: ${choice}`;
    // A canvas does not follow the style sheet.
    document.querySelectorAll("canvas").forEach((canvas) => canvas.dispatchEvent(new Event("repaint")));
  }

  button.addEventListener("click", () => {
    choice = CHOICES[(CHOICES.indexOf(choice) + 1) % CHOICES.length];
    apply();
    try {
      localStorage.setItem(KEY, choice);
    } catch {
      // Storage is forbidden, so the choice lasts until the page is reloaded.
    }
  });
  system.addEventListener("change", apply);
  apply();
}
