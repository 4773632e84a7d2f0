// Reads the request's body, and answers with the id of the process. If $BROKEN is set, the status is 500.
import { createServer } from "node:http";

createServer((request, response) => {
  response.statusCode = process.env.BROKEN ? 500 : 200;
  request.on("end", () => response.end(String(process.pid))).resume();
}).listen(process.env.PORT, "127.0.0.1");
