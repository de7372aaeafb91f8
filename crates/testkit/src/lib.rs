//! Real servers and misbehaving bundles for the tests of mesh-tools.
