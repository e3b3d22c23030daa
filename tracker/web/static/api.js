// Asks the tracker. Addresses are relative, so that a proxy may serve the page under a path.

const PATIENCE = 15000;

export async function ask(view, options, signal) {
  const query = new URLSearchParams(Object.entries(options).filter(([, value]) => value));
  const controller = new AbortController();
  const abort = () => controller.abort();
  const timer = setTimeout(abort, PATIENCE);
  signal?.addEventListener("abort", abort);
  try {
    const response = await fetch(`api/${view}?${query}`, { signal: controller.signal });
    if (response.status === 401) location.reload();
    if (response.status === 400) return { missing: await response.text() };
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    return await response.json();
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", abort);
  }
}

export const redraw = () => dispatchEvent(new Event("redraw"));
