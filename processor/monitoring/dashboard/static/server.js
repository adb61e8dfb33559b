export async function get(route, query) {
  const response = await fetch(`api/${route}?${query}`, { signal: AbortSignal.timeout(15_000) });
  if (response.status === 401) location.reload(); // The sign-in form then stands at this address.
  if (!response.ok) throw new Error(`status ${response.status}`);
  return response.json();
}
