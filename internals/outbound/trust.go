package outbound

// This file loads certificate authorities. Go's crypto/x509 reads the system's authorities only once in the
// life of a process, so a daemon that used it would never notice one that is installed or removed later.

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

// These are the places where distributions keep their authorities. crypto/x509 looks in the same places.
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

// system caches the system's authorities, with the versions of the files that they were read from.
var system struct {
	sync.Mutex
	sources []source
	pool    *x509.CertPool
}

// source identifies one version of a file, so that a change to the file can be seen without reading it.
type source struct {
	path    string
	inode   uint64
	size    int64
	changed syscall.Timespec
}

// authorities returns the certificate authorities that caFile holds now, or the system's if caFile is "".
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

// systemAuthorities returns the cached pool, and first rebuilds it if any of its files has changed.
func systemAuthorities() *x509.CertPool {
	sources := systemSources()
	system.Lock()
	defer system.Unlock()
	if system.pool == nil || !slices.Equal(sources, system.sources) {
		system.pool = x509.NewCertPool()
		system.sources = nil
		for _, s := range sources {
			text, err := textfile.ReadRegular(s.path, maxBundleSize)
			system.pool.AppendCertsFromPEM(text)
			// After a temporary error, such as too many open files, the file is left out of system.sources.
			// The next call then sees a difference, and reads the files again.
			errno, _ := errors.AsType[syscall.Errno](err)
			if !errno.Temporary() {
				system.sources = append(system.sources, s)
			}
		}
	}
	return system.pool
}

// systemSources lists the first bundle that exists, and each file in the directories. SSL_CERT_FILE and
// SSL_CERT_DIR replace the usual places.
func systemSources() (sources []source) {
	add := func(path string) bool {
		var stat syscall.Stat_t
		found := syscall.Stat(path, &stat) == nil
		if found {
			sources = append(sources, source{path, stat.Ino, stat.Size, stat.Ctim})
		}
		return found
	}
	file := os.Getenv("SSL_CERT_FILE")
	if file != "" {
		add(file)
	} else {
		for _, bundle := range bundles {
			if add(bundle) {
				break
			}
		}
	}
	for _, dir := range filepath.SplitList(cmp.Or(os.Getenv("SSL_CERT_DIR"), directories)) {
		// The error is ignored because most systems have only one of the directories.
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			add(filepath.Join(dir, entry.Name()))
		}
	}
	return sources
}
