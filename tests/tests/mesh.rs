//! Meshes of real `rete-peer` processes on loopback.

mod mesh {
    mod failures;
    mod http;
    mod keys;
    mod membership;
    mod runs;
    mod support;
    mod testnet;
    mod tokens;
}
