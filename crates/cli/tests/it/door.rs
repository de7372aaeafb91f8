//! The gateway's door: tokens, logins, TLS, and what each caller finds behind it.
