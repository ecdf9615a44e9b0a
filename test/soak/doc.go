// Package soak runs two rxe hosts for minutes under packet loss, kills and session
// churn. It checks every byte, and that resources end where they began.
//
// It has no code of its own. Its test runs only under make soak.
package soak
