// Package docs checks the manual against the code: that each Go block is an
// excerpt of something that the tests run, that links resolve, and that the
// commands, flags and make targets that it names exist.
package docs
