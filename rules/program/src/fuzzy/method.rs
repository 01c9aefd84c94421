//! The ways to defuzzify, as a model names them.

/// At how many points a fuzzy set is sampled, unless the model says; and at most.
pub const RESOLUTION: usize = 100;
pub const MAX_RESOLUTION: usize = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    Centroid,
    Bisector,
    SmallestOfMaximum,
    MeanOfMaximum,
    LargestOfMaximum,
    WeightedAverage,
    WeightedSum,
}

#[derive(Clone, Copy, Debug)]
pub struct Defuzzifier {
    pub method: Method,
    pub resolution: usize,
    /// Whether a weighted method inverts the terms that only rise or only fall.
    pub is_tsukamoto: bool,
}

impl Method {
    pub const NAMED: &[(&str, Self)] = &[
        ("Centroid COG", Self::Centroid),
        ("Bisector COA", Self::Bisector),
        ("SmallestOfMaximum LM", Self::SmallestOfMaximum),
        ("MeanOfMaximum MM", Self::MeanOfMaximum),
        ("LargestOfMaximum RM", Self::LargestOfMaximum),
        ("WeightedAverage COGS", Self::WeightedAverage),
        ("WeightedSum COGSS", Self::WeightedSum),
    ];

    pub fn is_weighted(self) -> bool {
        matches!(self, Self::WeightedAverage | Self::WeightedSum)
    }
}

impl From<Method> for Defuzzifier {
    fn from(method: Method) -> Self {
        Self { method, resolution: RESOLUTION, is_tsukamoto: true }
    }
}
