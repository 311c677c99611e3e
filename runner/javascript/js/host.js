// `host`: calls through the broker. Calls past the window wait here, in order.
(loadline) => {
  const SHOWN_BODY = 200;
  const calls = new Map();
  let lastId = 0;
  let lastSent = 0;
  let inFlight = 0;

  const sendQueued = () => {
    while (inFlight < loadline.callWindow && lastSent < lastId) {
      const { method, path, headers, data } = calls.get(++lastSent);
      inFlight++;
      loadline.call(lastSent, method, path, headers, data);
    }
  };

  const text = (value) => String(value).toWellFormed();

  // A body goes as JSON, unless it is text or bytes with a content type of its own.
  const encode = (body, headers) => {
    if (body === undefined) return "";
    if (!headers.some(([name]) => name.toLowerCase() === "content-type")) {
      headers.push(["content-type", "application/json"]);
    } else if (typeof body === "string") {
      return text(body);
    } else if (body instanceof Uint8Array) {
      return body.slice();
    }
    return JSON.stringify(body) ?? "";
  };

  const parse = (body) => {
    try {
      return JSON.parse(body);
    } catch {
      return body;
    }
  };

  const exchange = (method, path, options = {}) =>
    new Promise((resolve) => {
      if (typeof path !== "string") throw new TypeError('the path must be a string, such as "/items"');
      const headers = Object.entries(options.headers ?? {}).map((pair) => pair.map(text));
      const data = encode(options.body, headers);
      const call = { method: text(method), path: text(path), headers, data, resolve };
      calls.set(++lastId, call);
      sendQueued();
    });

  const request = async (method, path, options) => {
    const { status, headers, body } = await exchange(method, path, options);
    return { status, headers, body: parse(body) };
  };

  const expectSuccess = async (method, path, options) => {
    // Made before the wait, while the stack still holds the caller's line.
    const error = new Error();
    const { status, headers, body } = await exchange(method, path, options);
    if (status >= 200 && status < 300) return parse(body);
    const message = `${method} ${path.slice(0, SHOWN_BODY)}: ${status} ${body.slice(0, SHOWN_BODY)}`.trim();
    for (const [name, value] of Object.entries({ name: "HostError", message, status, headers, body: parse(body) })) {
      Object.defineProperty(error, name, { value, writable: true, configurable: true, enumerable: name === "status" });
    }
    throw error;
  };

  const withoutBody = (method) => (path, options) => expectSuccess(method, path, options);
  const withBody = (method) => (path, body, options) => expectSuccess(method, path, { ...options, body });

  globalThis.host = {
    get: withoutBody("GET"),
    delete: withoutBody("DELETE"),
    del: withoutBody("DELETE"),
    post: withBody("POST"),
    put: withBody("PUT"),
    patch: withBody("PATCH"),
    request,
  };

  loadline.hasCalls = () => calls.size > 0;
  loadline.settle = (id, status, headers, body) => {
    calls.get(id).resolve({ status, headers: Object.fromEntries(headers), body });
    calls.delete(id);
    inFlight--;
    sendQueued();
  };
};
