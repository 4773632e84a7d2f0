package client

// ExecRequest is the body of POST /v1/exec.
type ExecRequest struct {
	// Command is the program and its arguments. No shell reads it.
	Command []string `json:"command"`
	// ServiceContext names a service whose environment, owner and directory
	// are the defaults.
	ServiceContext string            `json:"service-context,omitempty"`
	Environment    map[string]string `json:"environment,omitempty"`
	WorkingDir     string            `json:"working-dir,omitempty"`
	Owner
	// Timeout, if set, is when the daemon kills the command.
	Timeout Duration `json:"timeout,omitempty"`
	// Terminal sends the output through a pseudo-terminal of Width by Height.
	Terminal bool `json:"terminal,omitempty"`
	Width    int  `json:"width,omitempty"`
	Height   int  `json:"height,omitempty"`
	// Interactive makes that terminal the command's stdin too.
	Interactive bool `json:"interactive,omitempty"`
	// SplitStderr gives stderr a websocket of its own.
	SplitStderr bool `json:"split-stderr,omitempty"`
}

// ExecResult answers an [ExecRequest], with the values that the daemon settled
// on. The command starts once its task's websockets are connected.
type ExecResult struct {
	TaskID      string            `json:"task-id"`
	Environment map[string]string `json:"environment"`
	WorkingDir  string            `json:"working-dir"`
}

// ExecSocket names one of an exec's websockets.
type ExecSocket string

// The websockets of an exec.
const (
	SocketControl ExecSocket = "control"
	SocketStdio   ExecSocket = "stdio"
	SocketStderr  ExecSocket = "stderr"
)

// ExecMessage is a text frame on one of an exec's websockets.
type ExecMessage struct {
	Command ExecCommand `json:"command"`
	Signal  *ExecSignal `json:"signal,omitempty"`
	Resize  *ExecResize `json:"resize,omitempty"`
}

// ExecCommand is the verb of an [ExecMessage].
type ExecCommand string

// The values of [ExecCommand].
const (
	ExecCommandSignal ExecCommand = "signal" // on the control socket
	ExecCommandResize ExecCommand = "resize" // on the control socket
	ExecCommandEnd    ExecCommand = "end"    // ends a stream, either way
)

// ExecSignal is a signal for the command.
type ExecSignal struct {
	// Name is such as "SIGINT".
	Name string `json:"name"`
}

// ExecResize is a new size for the command's terminal, in characters.
type ExecResize struct {
	Width  int `json:"width"`
	Height int `json:"height"`
}
