package ibnet

import (
	"bytes"
	"crypto/tls"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestHTTP(t *testing.T) {
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		assert.NoError(t, err)
		assert.NoError(t, write(w, body))
	})
	eachLink(t, func(t *testing.T, o Options) {
		for _, protocol := range []string{"HTTP/1.1", "HTTP/2.0"} {
			server := &httptest.Server{Listener: listen(t, o), Config: &http.Server{Handler: echo}}
			if server.EnableHTTP2 = protocol == "HTTP/2.0"; server.EnableHTTP2 {
				server.StartTLS()
			} else {
				server.Start()
			}
			defer server.Close()
			client := server.Client()
			client.Transport.(*http.Transport).DialContext = (&Dialer{Options: o}).DialContext

			for _, body := range [][]byte{noise(10), noise(scaled(3*window, 100<<10))} {
				response, err := client.Post(server.URL, "application/octet-stream", bytes.NewReader(body))
				require.NoError(t, err)
				got, err := io.ReadAll(response.Body)
				require.NoError(t, err)
				require.NoError(t, response.Body.Close())
				assert.True(t, bytes.Equal(body, got))
				assert.Equal(t, protocol, response.Proto)
				if server.EnableHTTP2 {
					assert.EqualValues(t, tls.VersionTLS13, response.TLS.Version)
				}
			}
		}
	})
}
