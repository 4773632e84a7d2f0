package client

import (
	"context"
	"fmt"
	"io/fs"
	"strconv"
	"time"
)

// FileInfo describes a file on the daemon's machine.
type FileInfo struct {
	Path string   `json:"path"`
	Name string   `json:"name"`
	Type FileType `json:"type"`
	// Size is set for regular files only.
	Size         *int64      `json:"size,omitempty"`
	Permissions  Permissions `json:"permissions"`
	LastModified time.Time   `json:"last-modified"`
	UserID       int         `json:"user-id"`
	// User and Group are empty for an id that has no name.
	User    string `json:"user"`
	GroupID int    `json:"group-id"`
	Group   string `json:"group"`
}

// FileType is the type of a directory entry.
type FileType string

// The values of [FileType].
const (
	TypeFile      FileType = "file"
	TypeDirectory FileType = "directory"
	TypeSymlink   FileType = "symlink"
	TypeSocket    FileType = "socket"
	TypeNamedPipe FileType = "named-pipe"
	TypeDevice    FileType = "device"
	TypeUnknown   FileType = "unknown"
)

// Permissions is three octal digits, such as "644". In a request, the empty
// value asks for the default.
type Permissions string

// PermissionsOf returns the permission bits of mode.
func PermissionsOf(mode fs.FileMode) Permissions {
	return Permissions(fmt.Sprintf("%03o", mode.Perm()))
}

// Mode returns the bits that p stands for.
func (p Permissions) Mode() (fs.FileMode, error) {
	bits, err := strconv.ParseUint(string(p), 8, 32)
	if err != nil || len(p) != 3 {
		return 0, fmt.Errorf("permissions must be a 3-digit octal string, got %q", p)
	}
	return fs.FileMode(bits), nil
}

// Owner names a user and a group, for the daemon to resolve. If only a user
// is given, the group is that user's primary group. The zero value is the daemon's own user.
type Owner struct {
	UserID  *int   `json:"user-id,omitempty"`
	User    string `json:"user,omitempty"`
	GroupID *int   `json:"group-id,omitempty"`
	Group   string `json:"group,omitempty"`
}

// FilesRequest is the JSON of POST /v1/files: the whole body, or for a write
// the first part of the form. Only the list that goes with Action is read.
type FilesRequest struct {
	Action FileAction   `json:"action"`
	Files  []WriteFile  `json:"files,omitempty"`
	Dirs   []MakeDir    `json:"dirs,omitempty"`
	Paths  []RemovePath `json:"paths,omitempty"`
}

// FileAction is what a request to /v1/files asks for.
type FileAction string

// The actions on files. The first two are the "action" parameter of a GET.
const (
	FileActionRead     FileAction = "read"
	FileActionList     FileAction = "list"
	FileActionWrite    FileAction = "write"
	FileActionMakeDirs FileAction = "make-dirs"
	FileActionRemove   FileAction = "remove"
)

// WriteFile describes a file to write.
type WriteFile struct {
	Path string `json:"path"`
	// MakeDirs creates the missing parents.
	MakeDirs bool `json:"make-dirs,omitempty"`
	// Permissions defaults to 644.
	Permissions Permissions `json:"permissions,omitempty"`
	Owner
}

// MakeDir describes a directory to make.
type MakeDir struct {
	Path string `json:"path"`
	// MakeParents creates the missing parents, and accepts a directory that
	// already exists.
	MakeParents bool `json:"make-parents,omitempty"`
	// Permissions defaults to 755.
	Permissions Permissions `json:"permissions,omitempty"`
	Owner
}

// RemovePath describes a path to remove.
type RemovePath struct {
	Path string `json:"path"`
	// Recursive removes a whole tree, and accepts a path that is missing.
	Recursive bool `json:"recursive,omitempty"`
}

// FileResult is the outcome for one path of a request.
type FileResult struct {
	Path  string `json:"path"`
	Error *Error `json:"error,omitempty"`
}

// The names of the parts of a multipart request or reply.
const (
	PartRequest  = "request"
	PartFiles    = "files"
	PartResponse = "response"
)

// FileFilter picks what to list.
type FileFilter struct {
	// Path is absolute. For a directory the listing holds its entries, and for a file it holds that file.
	Path string
	// Pattern, if set, keeps only the names that match it, by the rules of [path.Match].
	Pattern string
	// Itself lists a directory rather than its entries.
	Itself bool
}

// ListFiles lists files, sorted by name.
func (c *Client) ListFiles(ctx context.Context, filter FileFilter) ([]FileInfo, error) {
	q := query{}.with("action", string(FileActionList)).
		with("path", filter.Path).
		with("pattern", filter.Pattern).
		with("itself", strconv.FormatBool(filter.Itself))
	return get[[]FileInfo](ctx, c, "/v1/files", q)
}

// MakeDir makes a directory.
func (c *Client) MakeDir(ctx context.Context, dir MakeDir) error {
	return c.changeFile(ctx, FilesRequest{Action: FileActionMakeDirs, Dirs: []MakeDir{dir}})
}

// RemovePath removes a file or a directory.
func (c *Client) RemovePath(ctx context.Context, path RemovePath) error {
	return c.changeFile(ctx, FilesRequest{Action: FileActionRemove, Paths: []RemovePath{path}})
}

func (c *Client) changeFile(ctx context.Context, req FilesRequest) error {
	results, err := post[[]FileResult](ctx, c, "/v1/files", req)
	if err != nil {
		return err
	}
	return soleResult(results)
}

// soleResult returns the outcome of a request about one path.
func soleResult(results []FileResult) error {
	switch {
	case len(results) != 1:
		return fmt.Errorf("cannot use reply: it has %d results for one path", len(results))
	case results[0].Error != nil:
		return results[0].Error
	}
	return nil
}
