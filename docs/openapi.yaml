openapi: 3.0.3
info:
  title: Pebble
  version: v1
  description: |
    The API of the Pebble service supervisor. docs/reference/api.md explains the transports and the limits.
    Each operation's `x-access` is the lowest level that may call it; a lower one gets a 401.
    `x-added` marks the routes that upstream Pebble lacks. Any object may gain fields.
servers:
  - {url: 'http://localhost', description: 'The unix socket, $PEBBLE/.pebble.socket'}
  - {url: 'https://localhost:8443', description: 'The address given to --https, with a client certificate'}
security: [{}, {basic: []}]

paths:
  /v1/health:
    get:
      operationId: getHealth
      summary: Say whether any selected check is down
      x-access: untrusted
      parameters:
        - {name: level, in: query, schema: {type: string, enum: [alive, ready]}, description: ready takes in the alive checks too}
        - {name: names, in: query, schema: {type: array, items: {type: string}}, description: "Repeated, comma-separated or both"}
      responses:
        '200':
          description: None is down
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: '#/components/schemas/Sync'}
                  - {required: [result], properties: {result: {$ref: '#/components/schemas/Health'}}}
        '502':
          description: One is down
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: '#/components/schemas/Sync'}
                  - {required: [result], properties: {result: {$ref: '#/components/schemas/Health'}}}
        default: {$ref: '#/components/responses/Refusal'}
  /v1/system-info:
    get:
      operationId: getSystemInfo
      summary: Get the version and the boot id
      x-access: untrusted
      responses:
        '200':
          description: The daemon
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: '#/components/schemas/Sync'}
                  - {required: [result], properties: {result: {$ref: '#/components/schemas/SystemInfo'}}}
        default: {$ref: '#/components/responses/Refusal'}
  /v1/metrics:
    get:
      operationId: getMetrics
      summary: Get the metrics
      x-access: metrics
      responses:
        '200':
          description: Prometheus's text format
          content:
            text/plain:
              schema: {type: string}
        default: {$ref: '#/components/responses/Refusal'}
  /v1/status:
    get:
      operationId: getStatus
      summary: Say whether what runs is what the plan says
      x-access: read
      x-added: true
      responses:
        '200':
          description: The worst status, and every reason
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: '#/components/schemas/Sync'}
                  - {required: [result], properties: {result: {$ref: '#/components/schemas/Status'}}}
        default: {$ref: '#/components/responses/Refusal'}
  /v1/history:
    get:
      operationId: getHistory
      summary: List why services started and stopped
      x-access: read
      x-added: true
      parameters:
        - {name: services, in: query, schema: {type: array, items: {type: string}}, description: "Repeated, comma-separated or both"}
      responses:
        '200':
          description: Oldest first
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: '#/components/schemas/Sync'}
                  - {required: [result], properties: {result: {type: array, items: {$ref: '#/components/schemas/HistoryEntry'}}}}
        default: {$ref: '#/components/responses/Refusal'}
  /v1/ports:
    get:
      operationId: getPorts
      summary: List the ports that services declare or listen on
      x-access: read
      x-added: true
      parameters:
        - {name: services, in: query, schema: {type: array, items: {type: string}}, description: "Repeated, comma-separated or both"}
      responses:
        '200':
          description: The ports
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: '#/components/schemas/Sync'}
                  - {required: [result], properties: {result: {type: array, items: {$ref: '#/components/schemas/PortInfo'}}}}
        default: {$ref: '#/components/responses/Refusal'}
  /v1/processes:
    get:
      operationId: getProcesses
      summary: List the processes of services, and strays
      x-access: read
      x-added: true
      parameters:
        - {name: services, in: query, schema: {type: array, items: {type: string}}, description: "Repeated, comma-separated or both"}
      responses:
        '200':
          description: By service, strays last
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: '#/components/schemas/Sync'}
                  - {required: [result], properties: {result: {type: array, items: {$ref: '#/components/schemas/ProcessInfo'}}}}
        default: {$ref: '#/components/responses/Refusal'}
  /v1/logs:
    get:
      operationId: getLogs
      summary: Read or follow the services' output
      x-access: read
      parameters:
        - {name: services, in: query, schema: {type: array, items: {type: string}}, description: "Repeated, comma-separated or both"}
        - {name: n, in: query, schema: {type: integer, minimum: -1}, description: "Past entries; -1 is all; by default all with since or grep, or else 30, or 0 with follow"}
        - {name: since, in: query, schema: {type: string, format: date-time}, description: Leaves out older entries}
        - {name: grep, in: query, schema: {type: string, maxLength: 1024}, description: "Leaves out entries that do not match this RE2 pattern; n counts the rest"}
        - {name: follow, in: query, schema: {type: boolean}}
      responses:
        '200':
          description: One entry on each line, oldest first
          content:
            application/x-ndjson:
              schema: {$ref: '#/components/schemas/LogEntry'}
        default: {$ref: '#/components/responses/Refusal'}
  /v1/services:
    get:
      operationId: getServices
      summary: List services
      x-access: read
      parameters:
        - {name: names, in: query, schema: {type: array, items: {type: string}}, description: "Repeated, comma-separated or both"}
      responses:
        '200':
          description: By name
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: '#/components/schemas/Sync'}
                  - {required: [result], properties: {result: {type: array, items: {$ref: '#/components/schemas/ServiceInfo'}}}}
        default: {$ref: '#/components/responses/Refusal'}
    post:
      operationId: changeServices
      summary: Start, stop, restart, reload or replan
      x-access: admin
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/ServicesRequest'}
      responses:
        '202':
          description: The change has begun
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Async'}
        default: {$ref: '#/components/responses/Refusal'}
  /v1/services/{name}:
    get:
      operationId: getService
      summary: Reserved; always a 400
      x-access: read
      parameters:
        - {name: name, in: path, required: true, schema: {type: string}}
      responses:
        default: {$ref: '#/components/responses/Refusal'}
    post:
      operationId: postService
      summary: Reserved; always a 400
      x-access: admin
      parameters:
        - {name: name, in: path, required: true, schema: {type: string}}
      responses:
        default: {$ref: '#/components/responses/Refusal'}
  /v1/signals:
    post:
      operationId: signal
      summary: Signal the main process of each service
      x-access: admin
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/SignalRequest'}
      responses:
        '200':
          description: Each got it
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: '#/components/schemas/Sync'}
                  - {required: [result], properties: {result: {type: boolean}}}
        default: {$ref: '#/components/responses/Refusal'}
  /v1/plan:
    get:
      operationId: getPlan
      summary: Get the combined plan
      x-access: admin
      parameters:
        - {name: format, in: query, required: true, schema: {type: string, enum: [yaml]}}
      responses:
        '200':
          description: The plan, as YAML in a string
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: '#/components/schemas/Sync'}
                  - {required: [result], properties: {result: {type: string}}}
        default: {$ref: '#/components/responses/Refusal'}
  /v1/layers:
    get:
      operationId: getLayers
      summary: List layers
      x-access: admin
      x-added: true
      responses:
        '200':
          description: In the order that they are merged
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: '#/components/schemas/Sync'}
                  - {required: [result], properties: {result: {type: array, items: {$ref: '#/components/schemas/LayerInfo'}}}}
        default: {$ref: '#/components/responses/Refusal'}
    post:
      operationId: changeLayers
      summary: Add or remove a layer, reread the directory, or undo the last change
      x-access: admin
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/LayersRequest'}
      responses:
        '200':
          description: The new plan is in force
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: '#/components/schemas/Sync'}
                  - required: [result]
                    properties:
                      result: {type: boolean}
                      unsaved:
                        type: string
                        description: Why a removal, reread or revert is not saved yet under --persist-layers. The daemon keeps trying.
        default: {$ref: '#/components/responses/Refusal'}
  /v1/preview:
    post:
      operationId: preview
      summary: Say what a replan would do, and change nothing
      x-access: admin
      x-added: true
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/PreviewRequest'}
      responses:
        '200':
          description: The services that would be touched
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: '#/components/schemas/Sync'}
                  - {required: [result], properties: {result: {$ref: '#/components/schemas/Preview'}}}
        default: {$ref: '#/components/responses/Refusal'}
  /v1/checks:
    get:
      operationId: getChecks
      summary: List checks
      x-access: read
      parameters:
        - {name: level, in: query, schema: {type: string, enum: [alive, ready]}}
        - {name: names, in: query, schema: {type: array, items: {type: string}}, description: "Repeated, comma-separated or both"}
      responses:
        '200':
          description: By name
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: '#/components/schemas/Sync'}
                  - {required: [result], properties: {result: {type: array, items: {$ref: '#/components/schemas/CheckInfo'}}}}
        default: {$ref: '#/components/responses/Refusal'}
    post:
      operationId: changeChecks
      summary: Start or stop checks
      x-access: admin
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/ChecksRequest'}
      responses:
        '200':
          description: Done
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: '#/components/schemas/Sync'}
                  - {required: [result], properties: {result: {$ref: '#/components/schemas/ChecksResult'}}}
        default: {$ref: '#/components/responses/Refusal'}
  /v1/checks/refresh:
    post:
      operationId: refreshCheck
      summary: Probe now
      x-access: admin
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/RefreshRequest'}
      responses:
        '200':
          description: The probe ran, and passed or failed
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: '#/components/schemas/Sync'}
                  - {required: [result], properties: {result: {$ref: '#/components/schemas/RefreshResult'}}}
        default: {$ref: '#/components/responses/Refusal'}
  /v1/changes:
    get:
      operationId: getChanges
      summary: List changes
      x-access: read
      parameters:
        - {name: select, in: query, schema: {type: string, enum: [in-progress, ready, all], default: in-progress}}
        - {name: for, in: query, schema: {type: string}, description: A service's name}
      responses:
        '200':
          description: Oldest first
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: '#/components/schemas/Sync'}
                  - {required: [result], properties: {result: {type: array, items: {$ref: '#/components/schemas/Change'}}}}
        default: {$ref: '#/components/responses/Refusal'}
  /v1/changes/{id}:
    get:
      operationId: getChange
      summary: Get a change
      x-access: read
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
      responses:
        '200':
          description: The change
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: '#/components/schemas/Sync'}
                  - {required: [result], properties: {result: {$ref: '#/components/schemas/Change'}}}
        default: {$ref: '#/components/responses/Refusal'}
    post:
      operationId: abortChange
      summary: Abort a change
      x-access: admin
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/ChangeRequest'}
      responses:
        '200':
          description: The change, which may still be running
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: '#/components/schemas/Sync'}
                  - {required: [result], properties: {result: {$ref: '#/components/schemas/Change'}}}
        default: {$ref: '#/components/responses/Refusal'}
  /v1/changes/{id}/wait:
    get:
      operationId: waitChange
      summary: Wait for a change to end
      x-access: read
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
        - {name: timeout, in: query, schema: {$ref: '#/components/schemas/Duration'}, description: Past it the reply is a 504}
      responses:
        '200':
          description: It has ended, well or not
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: '#/components/schemas/Sync'}
                  - {required: [result], properties: {result: {$ref: '#/components/schemas/Change'}}}
        default: {$ref: '#/components/responses/Refusal'}
  /v1/notices:
    get:
      operationId: getNotices
      summary: List or wait for notices
      x-access: read
      parameters:
        - {name: types, in: query, schema: {type: array, items: {type: string}}}
        - {name: keys, in: query, schema: {type: array, items: {type: string}}}
        - {name: after, in: query, schema: {$ref: '#/components/schemas/Time'}, description: Keeps those last repeated strictly later}
        - {name: user-id, in: query, schema: {type: integer}, description: For admins}
        - {name: users, in: query, schema: {type: string, enum: [all]}, description: For admins}
        - {name: timeout, in: query, schema: {$ref: '#/components/schemas/Duration'}, description: How long to wait for a first match}
      responses:
        '200':
          description: By last-repeated, oldest first
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: '#/components/schemas/Sync'}
                  - {required: [result], properties: {result: {type: array, items: {$ref: '#/components/schemas/Notice'}}}}
        default: {$ref: '#/components/responses/Refusal'}
    post:
      operationId: addNotice
      summary: Record a custom notice
      x-access: read
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/NoticeRequest'}
      responses:
        '200':
          description: It is on disk
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: '#/components/schemas/Sync'}
                  - {required: [result], properties: {result: {$ref: '#/components/schemas/NoticeResult'}}}
        default: {$ref: '#/components/responses/Refusal'}
  /v1/notices/{id}:
    get:
      operationId: getNotice
      summary: Get a notice
      x-access: read
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
      responses:
        '200':
          description: The notice
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: '#/components/schemas/Sync'}
                  - {required: [result], properties: {result: {$ref: '#/components/schemas/Notice'}}}
        default: {$ref: '#/components/responses/Refusal'}
  /v1/files:
    get:
      operationId: getFiles
      summary: List a directory, or read files
      x-access: admin
      parameters:
        - {name: action, in: query, required: true, schema: {type: string, enum: [list, read]}}
        - {name: path, in: query, required: true, schema: {type: array, items: {type: string}}, description: Absolute; repeated to read several}
        - {name: pattern, in: query, schema: {type: string}, description: "For list: a glob for base names"}
        - {name: itself, in: query, schema: {type: boolean}, description: "For list: the directory, not its entries"}
      responses:
        '200':
          description: JSON for list; a form for read, which needs Accept to be multipart/form-data
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: '#/components/schemas/Sync'}
                  - {required: [result], properties: {result: {type: array, items: {$ref: '#/components/schemas/FileInfo'}}}}
            multipart/form-data:
              schema:
                type: object
                properties:
                  files: {type: array, items: {type: string, format: binary}, description: Each part's filename is the whole path}
                  response: {allOf: [{$ref: '#/components/schemas/Sync'}], description: The last part; its result is a FileResult for each path}
        default: {$ref: '#/components/responses/Refusal'}
    post:
      operationId: changeFiles
      summary: Write files, make directories or remove paths
      x-access: admin
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/FilesRequest'}
          multipart/form-data:
            schema:
              type: object
              properties:
                request: {$ref: '#/components/schemas/FilesRequest'}
                files: {type: array, items: {type: string, format: binary}, description: Each part's filename is the whole path}
      responses:
        '200':
          description: Each path has succeeded or failed alone
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: '#/components/schemas/Sync'}
                  - {required: [result], properties: {result: {type: array, items: {$ref: '#/components/schemas/FileResult'}}}}
        default: {$ref: '#/components/responses/Refusal'}
  /v1/exec:
    post:
      operationId: exec
      summary: Run a command
      x-access: admin
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/ExecRequest'}
      responses:
        '202':
          description: It starts once its websockets are connected
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: '#/components/schemas/Async'}
                  - {required: [result], properties: {result: {$ref: '#/components/schemas/ExecResult'}}}
        default: {$ref: '#/components/responses/Refusal'}
  /v1/tasks/{id}/websocket/{name}:
    get:
      operationId: connectExec
      summary: Connect one of a command's websockets
      x-access: admin
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
        - {name: name, in: path, required: true, schema: {type: string, enum: [control, stdio, stderr]}}
      responses:
        '101':
          description: Binary frames are data, and a text frame is an ExecMessage
        default: {$ref: '#/components/responses/Refusal'}
  /v1/identities:
    get:
      operationId: getIdentities
      summary: List identities
      x-access: read
      responses:
        '200':
          description: By name, with ***** for each secret
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: '#/components/schemas/Sync'}
                  - {required: [result], properties: {result: {type: object, additionalProperties: {$ref: '#/components/schemas/Identity'}}}}
        default: {$ref: '#/components/responses/Refusal'}
    post:
      operationId: changeIdentities
      summary: Change identities, all or none
      x-access: admin
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/IdentitiesRequest'}
      responses:
        '200':
          description: They are on disk
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Sync'}
        default: {$ref: '#/components/responses/Refusal'}
  /v1/pairing/open:
    post:
      operationId: openPairing
      summary: Open the pairing window
      x-access: admin
      x-added: true
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/OpenPairingRequest'}
      responses:
        '200':
          description: It is open
          content:
            application/json:
              schema:
                allOf:
                  - {$ref: '#/components/schemas/Sync'}
                  - {required: [result], properties: {result: {$ref: '#/components/schemas/PairingWindow'}}}
        default: {$ref: '#/components/responses/Refusal'}
  /v1/pairing:
    post:
      operationId: pair
      summary: Make this HTTPS client an admin, while the window is open
      x-access: pairing
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/PairingRequest'}
      responses:
        '200':
          description: Paired
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Sync'}
        default: {$ref: '#/components/responses/Refusal'}
  /v1/debug/stacks:
    get:
      operationId: getStacks
      summary: Get the stack of each of the daemon's goroutines
      x-access: admin
      x-added: true
      responses:
        '200':
          description: The text that Go prints for a panic
          content:
            text/plain:
              schema: {type: string}
        default: {$ref: '#/components/responses/Refusal'}
  /v1/debug/profile:
    get:
      operationId: getProfile
      summary: Take a profile of the daemon
      x-access: admin
      x-added: true
      parameters:
        - {name: kind, in: query, required: true, schema: {type: string, enum: [heap, cpu]}}
        - {name: duration, in: query, schema: {$ref: '#/components/schemas/Duration'}, description: "Only for cpu: 30s by default, and at most 10m"}
      responses:
        '200':
          description: A profile for go tool pprof. A shutdown ends a CPU profile early.
          content:
            application/octet-stream:
              schema: {type: string, format: binary}
        '409':
          description: Another CPU profile is being taken
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Refusal'}
        default: {$ref: '#/components/responses/Refusal'}

components:
  securitySchemes:
    basic: {type: http, scheme: basic, description: 'An identity with a password. The socket also knows its peer by uid, and HTTPS by certificate.'}
  responses:
    Refusal:
      description: The request was refused, or failed
      content:
        application/json:
          schema: {$ref: '#/components/schemas/Refusal'}
  schemas:
    Time: {type: string, format: date-time}
    Duration: {type: string, description: As Go writes one, example: 1m30s}
    Permissions: {type: string, pattern: '^[0-7]{3}$'}
    State: {type: string, enum: [ok, stale, starting, stopped, degraded, failed]}
    ChangeStatus: {type: string, enum: [Do, Doing, Abort, Done, Error, Hold]}
    Sync:
      type: object
      required: [type, status-code, status]
      properties:
        type: {type: string, enum: [sync]}
        status-code: {type: integer}
        status: {type: string}
        latest-warning: {allOf: [{$ref: '#/components/schemas/Time'}], description: When a warning was last repeated}
    Async:
      type: object
      required: [type, status-code, status, change]
      properties:
        type: {type: string, enum: [async]}
        status-code: {type: integer}
        status: {type: string}
        change: {type: string}
        latest-warning: {allOf: [{$ref: '#/components/schemas/Time'}], description: When a warning was last repeated}
    Refusal:
      type: object
      required: [type, status-code, status, result]
      properties:
        type: {type: string, enum: [error]}
        status-code: {type: integer}
        status: {type: string}
        result: {$ref: '#/components/schemas/Error'}
    Error:
      type: object
      required: [message]
      properties:
        message: {type: string}
        kind: {type: string, enum: [login-required, no-default-services, not-found, permission-denied, generic-file-error]}
    Health:
      type: object
      required: [healthy]
      properties:
        healthy: {type: boolean}
    SystemInfo:
      type: object
      required: [boot-id, version]
      properties:
        boot-id: {type: string, description: New at each start of the daemon}
        version: {type: string}
        http-address: {type: string}
        https-address: {type: string}
    Status:
      type: object
      required: [status, reasons]
      properties:
        status: {$ref: '#/components/schemas/State'}
        reasons: {type: array, items: {$ref: '#/components/schemas/StatusReason'}}
        note: {type: string, description: "Something that is no fault, such as that the plan is empty"}
    StatusReason:
      type: object
      required: [kind, name, status, message]
      properties:
        kind: {type: string, enum: [service, check, log-target, daemon]}
        name: {type: string}
        status: {$ref: '#/components/schemas/State'}
        message: {type: string}
        hint: {type: string}
        service: {type: string, description: The service that it belongs under}
        cause: {type: string, description: Another service whose trouble brings this one about}
        summary: {type: string, description: "The message without its `next` and `output`. Absent if it has neither."}
        next: {type: string, description: The part of the message that says what the daemon will do}
        output: {type: string, description: The service's last lines that end the message}
    HistoryEntry:
      type: object
      required: [time, service, event, reason]
      properties:
        time: {$ref: '#/components/schemas/Time'}
        service: {type: string}
        event: {type: string, enum: [start, reload, stop, exit, signal]}
        reason: {type: string}
        summary: {type: string, description: "The reason in concise words and without `next`. Absent if that is the reason."}
        next: {type: string, description: The part of the reason that says what the daemon was going to do}
        automatic:
          type: boolean
          description: The daemon made this start or stop after an exit, a failed check or a lost socket, or on a schedule
        output: {type: string, description: The last lines before an exit that nobody asked for}
        crash:
          type: boolean
          description: A process exited unasked with an error, was rolled back, or was stopped by a check
        replica: {type: integer, description: "The number of the copy, if the service has replicas"}
        crash-output:
          type: string
          description: Up to 100 lines and 16 KiB of its last output. Only a service's newest crash has it.
    PortInfo:
      type: object
      required: [service, name, protocol, port, state]
      properties:
        service: {type: string}
        name: {type: string, description: Empty if it is not declared}
        protocol: {type: string, enum: [tcp, udp]}
        port: {type: integer}
        end-port: {type: integer}
        host: {type: string}
        state: {type: string, enum: [listening, closed, undeclared, unknown]}
        proxy: {$ref: '#/components/schemas/ProxyInfo'}
    ProxyInfo:
      type: object
      description: The traffic on a proxied port. The totals count from when the port was opened
      required: [mode, clients, waiting, accepted, turned-away, processes]
      properties:
        mode: {type: string, enum: [http, tcp]}
        clients: {type: integer, description: Open connections of clients}
        waiting: {type: integer, description: Clients that wait for a process}
        accepted: {type: integer, description: The total of connections that were let in}
        turned-away: {type: integer, description: "The total of clients that met a bound, or waited in vain"}
        replies: {type: object, additionalProperties: {type: integer}, description: "Totals by class, from 1xx to 5xx. Only in mode http"}
        processes: {type: array, items: {$ref: '#/components/schemas/ProxiedProcess'}, description: Oldest first}
    ProxiedProcess:
      type: object
      required: [pid, private-port, state, open]
      properties:
        pid: {type: integer}
        private-port: {type: integer}
        replica: {type: integer, description: "The number of the copy, if the service has replicas"}
        state: {type: string, enum: [starting, serving, draining, stopping]}
        open: {type: integer, description: "Requests in mode http, and connections in mode tcp"}
    ProcessInfo:
      type: object
      required: [service, pid, parent, name, state, memory-bytes, cpu-seconds]
      properties:
        service: {type: string, description: Empty for a stray}
        pid: {type: integer}
        parent: {type: integer}
        name: {type: string}
        state: {type: string, description: "running, sleeping, blocked, stopped, traced or zombie"}
        memory-bytes: {type: integer, description: With its share of each shared page}
        cpu-seconds: {type: number}
        args: {type: array, items: {type: string}, description: Only for admins}
        replica: {type: integer, description: "The number of the copy, if the service has replicas"}
    LogEntry:
      type: object
      required: [time, service, message]
      properties:
        time: {$ref: '#/components/schemas/Time'}
        service: {type: string}
        replica: {type: integer, description: "The copy that wrote the line, from 0; only for a service with replicas"}
        message: {type: string}
    ServiceInfo:
      type: object
      required: [name, startup, current, restarts, stale]
      properties:
        name: {type: string}
        startup: {type: string, enum: [enabled, disabled]}
        current: {type: string, enum: [active, backoff, error, inactive]}
        current-since: {$ref: '#/components/schemas/Time'}
        pid: {type: integer}
        restarts: {type: integer, description: "Starts after the first, without a job's scheduled runs"}
        crashes: {type: integer, description: The restarts that followed an exit or a failed check}
        next: {type: string, description: "What the daemon will do about it, for a person"}
        next-run: {$ref: '#/components/schemas/Time'}
        stale: {type: boolean, description: It runs an old config}
        changed: {type: array, items: {type: string}, description: The inputs that make it stale}
        config-hash: {type: string, description: What it runs with; for admins}
        plan-hash: {type: string, description: What a start would use; for admins}
        last-exit: {$ref: '#/components/schemas/ServiceExit'}
        notes: {type: array, items: {type: string}}
        replicas:
          type: array
          items: {$ref: "#/components/schemas/ReplicaInfo"}
          description: Each copy of a service with replicas. The other fields then sum up all copies.
    ReplicaInfo:
      type: object
      required: [index, current]
      properties:
        index: {type: integer}
        current: {type: string, enum: [active, inactive, backoff, error]}
        pid: {type: integer}
        notes: {type: array, items: {type: string}}
    ServiceExit:
      type: object
      required: [time]
      properties:
        code: {type: integer}
        signal: {type: string}
        time: {$ref: '#/components/schemas/Time'}
    ServicesRequest:
      type: object
      required: [action]
      properties:
        action: {type: string, enum: [start, stop, restart, reload, autostart, replan]}
        services: {type: array, items: {type: string}, description: "Required, but refused for autostart and replan"}
    SignalRequest:
      type: object
      required: [signal, services]
      properties:
        signal: {type: string, example: SIGHUP}
        services: {type: array, items: {type: string}}
    LayerInfo:
      type: object
      required: [order, label, source]
      properties:
        order: {type: integer}
        label: {type: string}
        source: {type: string, enum: [file, api]}
    LayersRequest:
      type: object
      required: [action]
      properties:
        action: {type: string, enum: [add, remove, reread, revert]}
        format: {type: string, enum: [yaml], description: Required for add}
        label: {type: string}
        layer: {type: string, description: "YAML, as in layer.schema.json"}
        file: {type: string, description: A name for errors to call the text by}
        combine: {type: boolean, description: Merge into the layer with this label}
        inner: {type: boolean, description: Let a dir/name label go before later layers}
    PreviewRequest:
      type: object
      properties:
        label: {type: string}
        layer: {type: string, description: "YAML, as in layer.schema.json"}
        file: {type: string, description: A name for errors to call the text by}
        combine: {type: boolean, description: Merge into the layer with this label}
        inner: {type: boolean, description: Let a dir/name label go before later layers}
        reread: {type: boolean}
        revert: {type: boolean}
    Preview:
      type: object
      required: [services]
      properties:
        services: {type: array, items: {$ref: '#/components/schemas/PreviewStep'}}
    PreviewStep:
      type: object
      required: [name, action, changed]
      properties:
        name: {type: string}
        action: {type: string, enum: [start, restart, reload, stop]}
        changed: {type: array, items: {type: string}}
        reason: {type: string, description: "Why, for a person"}
        order: {type: string, enum: [stop-first, jobs-first, start-first], description: "What a restart would use, if the service asks for another than stop-first"}
        replicas: {type: array, items: {type: integer}, description: "The copies that the step is for, if the service has several"}
    CheckInfo:
      type: object
      required: [name, startup, status, successes, threshold, consecutive-failures, restarts, starting]
      properties:
        name: {type: string}
        level: {type: string, enum: [alive, ready]}
        startup: {type: string, enum: [enabled, disabled]}
        status: {type: string, enum: [up, down, inactive]}
        successes: {type: integer}
        failures: {type: integer, description: Counts towards the next action}
        threshold: {type: integer}
        change-id: {type: string, description: Present unless it is inactive}
        prev-change-id: {type: string}
        consecutive-failures: {type: integer, description: Since the last pass}
        restarts: {type: integer, description: Those that this check caused}
        last-error: {type: string}
        error-summary: {type: string, description: "The last error in concise words, for a person"}
        diagnosis: {type: string, description: "After a refused connection, where the bound services do listen"}
        last-checked: {$ref: '#/components/schemas/Time'}
        starting: {type: boolean, description: In a start period or a grace time}
        next: {type: string, description: "What is coming, for a person"}
        outlook: {type: string, description: "What the counts mean, for a person"}
        services: {type: array, items: {type: string}, description: Those that are bound to it}
    ChecksRequest:
      type: object
      required: [action, checks]
      properties:
        action: {type: string, enum: [start, stop]}
        checks: {type: array, items: {type: string}}
    ChecksResult:
      type: object
      required: [changed]
      properties:
        changed: {type: array, items: {type: string}}
    RefreshRequest:
      type: object
      required: [name]
      properties:
        name: {type: string}
    RefreshResult:
      type: object
      required: [info]
      properties:
        info: {$ref: '#/components/schemas/CheckInfo'}
        error: {type: string, description: Why the probe failed}
    Change:
      type: object
      required: [id, kind, summary, status, ready, spawn-time]
      properties:
        id: {type: string}
        kind: {type: string}
        summary: {type: string}
        status: {$ref: '#/components/schemas/ChangeStatus'}
        tasks: {type: array, items: {$ref: '#/components/schemas/Task'}}
        ready: {type: boolean}
        err: {type: string, description: Present exactly when the status is Error}
        spawn-time: {$ref: '#/components/schemas/Time'}
        ready-time: {$ref: '#/components/schemas/Time'}
    Task:
      type: object
      required: [id, kind, summary, status, progress, spawn-time]
      properties:
        id: {type: string}
        kind: {type: string}
        summary: {type: string}
        status: {$ref: '#/components/schemas/ChangeStatus'}
        log: {type: array, items: {type: string}}
        progress: {$ref: '#/components/schemas/TaskProgress'}
        spawn-time: {$ref: '#/components/schemas/Time'}
        ready-time: {$ref: '#/components/schemas/Time'}
        data: {type: object, properties: {exit-code: {type: integer}}}
    TaskProgress:
      type: object
      required: [label, done, total]
      properties:
        label: {type: string}
        done: {type: integer}
        total: {type: integer}
    ChangeRequest:
      type: object
      required: [action]
      properties:
        action: {type: string, enum: [abort]}
    Notice:
      type: object
      required: [id, user-id, type, key, first-occurred, last-occurred, last-repeated, occurrences]
      properties:
        id: {type: string}
        user-id: {type: integer, nullable: true, description: Null for a public notice}
        type: {type: string, enum: [custom, change-update, warning]}
        key: {type: string}
        first-occurred: {$ref: '#/components/schemas/Time'}
        last-occurred: {$ref: '#/components/schemas/Time'}
        last-repeated: {$ref: '#/components/schemas/Time'}
        occurrences: {type: integer}
        last-data: {type: object, additionalProperties: {type: string}}
        repeat-after: {$ref: '#/components/schemas/Duration'}
        expire-after: {$ref: '#/components/schemas/Duration'}
    NoticeRequest:
      type: object
      required: [action, type, key]
      properties:
        action: {type: string, enum: [add]}
        type: {type: string, enum: [custom]}
        key: {type: string, maxLength: 256, example: example.com/backup}
        data: {type: object, additionalProperties: {type: string}}
        repeat-after: {$ref: '#/components/schemas/Duration'}
    NoticeResult:
      type: object
      required: [id]
      properties:
        id: {type: string}
    FileInfo:
      type: object
      required: [path, name, type, permissions, last-modified, user-id, user, group-id, group]
      properties:
        path: {type: string}
        name: {type: string}
        type: {type: string, enum: [file, directory, symlink, socket, named-pipe, device, unknown]}
        size: {type: integer}
        permissions: {$ref: '#/components/schemas/Permissions'}
        last-modified: {$ref: '#/components/schemas/Time'}
        user-id: {type: integer}
        user: {type: string}
        group-id: {type: integer}
        group: {type: string}
    FilesRequest:
      type: object
      required: [action]
      properties:
        action: {type: string, enum: [write, make-dirs, remove], description: A write is the first part of a form}
        files: {type: array, items: {$ref: '#/components/schemas/WriteFile'}}
        dirs: {type: array, items: {$ref: '#/components/schemas/MakeDir'}}
        paths: {type: array, items: {$ref: '#/components/schemas/RemovePath'}}
    WriteFile:
      type: object
      required: [path]
      properties:
        path: {type: string}
        make-dirs: {type: boolean}
        permissions: {$ref: '#/components/schemas/Permissions'}
        user-id: {type: integer}
        user: {type: string}
        group-id: {type: integer}
        group: {type: string}
    MakeDir:
      type: object
      required: [path]
      properties:
        path: {type: string}
        make-parents: {type: boolean}
        permissions: {$ref: '#/components/schemas/Permissions'}
        user-id: {type: integer}
        user: {type: string}
        group-id: {type: integer}
        group: {type: string}
    RemovePath:
      type: object
      required: [path]
      properties:
        path: {type: string}
        recursive: {type: boolean}
    FileResult:
      type: object
      required: [path]
      properties:
        path: {type: string}
        error: {$ref: '#/components/schemas/Error'}
    ExecRequest:
      type: object
      required: [command]
      properties:
        command: {type: array, items: {type: string}}
        service-context: {type: string, description: "A service that lends its environment, user and directory"}
        environment: {type: object, additionalProperties: {type: string}}
        working-dir: {type: string}
        user-id: {type: integer}
        user: {type: string}
        group-id: {type: integer}
        group: {type: string}
        timeout: {$ref: '#/components/schemas/Duration'}
        terminal: {type: boolean}
        width: {type: integer}
        height: {type: integer}
        interactive: {type: boolean, description: The terminal is stdin too}
        split-stderr: {type: boolean}
    ExecResult:
      type: object
      required: [task-id, environment, working-dir]
      properties:
        task-id: {type: string}
        environment: {type: object, additionalProperties: {type: string}}
        working-dir: {type: string}
    ExecMessage:
      type: object
      required: [command]
      properties:
        command: {type: string, enum: [signal, resize, end]}
        signal: {type: object, properties: {name: {type: string}}}
        resize: {type: object, properties: {width: {type: integer}, height: {type: integer}}}
    Identity:
      type: object
      nullable: true
      required: [access]
      properties:
        access: {type: string, enum: [untrusted, metrics, read, admin]}
        local: {type: object, required: [user-id], properties: {user-id: {type: integer}}}
        basic: {type: object, required: [password], properties: {password: {type: string, description: A sha512-crypt hash}}}
        cert: {type: object, required: [pem], properties: {pem: {type: string}}}
    IdentitiesRequest:
      type: object
      required: [action, identities]
      properties:
        action: {type: string, enum: [add, update, replace, remove]}
        identities: {type: object, description: Null removes one, additionalProperties: {$ref: '#/components/schemas/Identity'}}
    OpenPairingRequest:
      type: object
      properties:
        duration: {$ref: '#/components/schemas/Duration'}
    PairingWindow:
      type: object
      required: [until, fingerprint]
      properties:
        until: {$ref: '#/components/schemas/Time'}
        fingerprint: {type: string}
    PairingRequest:
      type: object
      required: [action]
      properties:
        action: {type: string, enum: [pair]}
