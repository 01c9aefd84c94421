//! Meshes of real `rete-peer` processes on loopback.

mod mesh {
    mod delivery;
    mod failures;
    mod http;
    mod keys;
    mod leaving;
    mod membership;
    mod moves;
    mod open_run;
    mod runs;
    mod support;
    mod testnet;
    mod tokens;
}
