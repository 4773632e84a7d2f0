// Reads the request's body, and answers with the id of the process.
export default function app(request, response) {
  request.on("end", () => response.end(String(process.pid))).resume();
}
