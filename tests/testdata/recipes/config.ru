# Answers with the id of the process. Puma has read the request's body by then.
run ->(_env) { [200, {}, [Process.pid.to_s]] }
