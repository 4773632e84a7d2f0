package outbound

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/pebble/pebble/internals/pathguard"
	"github.com/pebble/pebble/internals/phrase"
	"github.com/pebble/pebble/internals/textfile"
)

const maxBundleSize = 16 << 20

// Where distributions keep their authorities. Go looks in the same places, but
// only once in the life of a process.
var (
	bundles = []string{
		"/etc/ssl/certs/ca-certificates.crt",
		"/etc/pki/tls/certs/ca-bundle.crt",
		"/etc/ssl/ca-bundle.pem",
		"/etc/pki/tls/cacert.pem",
		"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
		"/etc/ssl/cert.pem",
	}
	directories = "/etc/ssl/certs:/etc/pki/tls/certs"
)

// system is the system's authorities, as they were last read.
var system struct {
	sync.Mutex
	sources []source
	pool    *x509.CertPool
}

// source is one version of a file.
type source struct {
	path    string
	inode   uint64
	size    int64
	changed syscall.Timespec
}

// authorities returns those now in caFile, or if that is "", the system's.
func authorities(ctx context.Context, caFile string) (*x509.CertPool, error) {
	if caFile == "" {
		return systemAuthorities(), nil
	}
	text, err := pathguard.Do(ctx, "ca-file\x00"+caFile, func(visit func(string)) ([]byte, error) {
		visit(caFile)
		return textfile.ReadRegular(caFile, maxBundleSize)
	})
	if err != nil {
		return nil, fmt.Errorf("cannot read ca-file %q: %w", caFile, phrase.WithoutPath(err))
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("ca-file %q holds no PEM certificate", caFile)
	}
	return pool, nil
}

func systemAuthorities() *x509.CertPool {
	sources := systemSources()
	system.Lock()
	defer system.Unlock()
	if system.pool == nil || !slices.Equal(sources, system.sources) {
		system.pool, system.sources = x509.NewCertPool(), nil
		for _, s := range sources {
			text, err := textfile.ReadRegular(s.path, maxBundleSize)
			system.pool.AppendCertsFromPEM(text)
			// A file that we were too short of descriptors to open is tried again.
			if errno, _ := errors.AsType[syscall.Errno](err); !errno.Temporary() {
				system.sources = append(system.sources, s)
			}
		}
	}
	return system.pool
}

// systemSources lists the first bundle that exists, and each file in the directories.
func systemSources() (sources []source) {
	add := func(path string) bool {
		var stat syscall.Stat_t
		found := syscall.Stat(path, &stat) == nil
		if found {
			sources = append(sources, source{path, stat.Ino, stat.Size, stat.Ctim})
		}
		return found
	}
	if file := os.Getenv("SSL_CERT_FILE"); file != "" {
		add(file)
	} else {
		for _, bundle := range bundles {
			if add(bundle) {
				break
			}
		}
	}
	for _, dir := range filepath.SplitList(cmp.Or(os.Getenv("SSL_CERT_DIR"), directories)) {
		entries, _ := os.ReadDir(dir) // most systems lack one of them
		for _, entry := range entries {
			add(filepath.Join(dir, entry.Name()))
		}
	}
	return sources
}
