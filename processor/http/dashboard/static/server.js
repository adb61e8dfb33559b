export async function get(route, query) {
  const response = await fetch(`api/${route}?${query}`, { signal: AbortSignal.timeout(15_000) });
  if (!response.ok) throw new Error(`status ${response.status}`);
  return response.json();
}
