package operator

import (
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// A suite with DownloadBinaryAssets ignores KUBEBUILDER_ASSETS, but takes what its own folder has.
func TestASuiteThatDownloadsItsProgramsFindsSkeg(t *testing.T) {
	assets := t.TempDir()
	folder := filepath.Join(assets, "1.37.2-"+runtime.GOOS+"-"+runtime.GOARCH)
	if err := exec.Command("skeg", "envtest", folder).Run(); err != nil {
		t.Fatal(err)
	}
	environment := &envtest.Environment{
		BinaryAssetsDirectory:       assets,
		DownloadBinaryAssets:        true,
		DownloadBinaryAssetsVersion: "1.37.2",
		// Nothing is there, so the test fails if envtest tries to download.
		DownloadBinaryAssetsIndexURL: "http://127.0.0.1:1/",
	}
	if _, err := environment.Start(); err != nil {
		t.Fatal(err)
	}
	if err := environment.Stop(); err != nil {
		t.Fatal(err)
	}
}
