//! Looking inside a program: `query`, `why`, `why-not`, `--trace` and `--profile`.

mod inspect {
    mod answers;
    mod random;
    mod recording;
    mod watched;
}
