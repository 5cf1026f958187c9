//! The stable names of findings.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Severity {
    Error,
    Warning,
    Note,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Note => "note",
        })
    }
}

/// Orders findings of one severity.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// The job runs, and the model learns the wrong thing.
    SpoilsTraining,
    Usual,
    /// Most jobs have it, and take no harm.
    Background,
}

impl Code {
    pub fn urgency(self) -> Urgency {
        use Code::*;
        match self {
            EosNotTrained
            | RepliesNotTrained
            | LabelsShifted
            | DoubleBos
            | SamePair
            | ReasoningDropped
            | ContentAsRepr
            | ArgumentsDoubleEncoded
            | NullPadded
            | PackingNoReset
            | UnusedWeights
            | TiedDiffer
            | UntrainedTokens
            | NonFinite
            | NarrowIds
            | Truncated => Urgency::SpoilsTraining,
            RowsRepeated | PadIsEos | PadFallback | Retied | NoGpu | NotWatched | JobKeys => {
                Urgency::Background
            }
            _ => Urgency::Usual,
        }
    }
}

macro_rules! codes {
    ($($variant:ident $name:literal $severity:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Code {
            $($variant,)*
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub fn severity(self) -> Severity {
                match self {
                    $(Self::$variant => Severity::$severity,)*
                }
            }
        }
    };
}

codes! {
    ConfigSyntax "config-syntax" Error,
    UnknownKey "unknown-key" Error,
    BadValue "bad-value" Error,
    BadArgument "bad-argument" Error,
    UnreadableFile "unreadable-file" Error,
    DownloadFailed "download-failed" Error,
    Unsupported "unsupported" Error,
    OverLimit "over-limit" Error,
    NotWatched "not-watched" Warning,

    LaunchRefused "launch-refused" Error,
    UnknownValue "unknown-value" Error,
    NotModelled "not-modelled" Warning,
    Assumed "assumed" Note,
    JobKeys "job-keys" Note,

    BadMesh "bad-mesh" Error,
    BadLayout "bad-layout" Error,
    BadStage "bad-stage" Error,
    EmptyStage "empty-stage" Warning,
    IdleAxis "idle-axis" Warning,
    DimsMappingRank "dims-mapping-rank" Error,
    DimsMappingRange "dims-mapping-range" Error,
    DimsMappingReuse "dims-mapping-reuse" Error,
    CannotSplit "cannot-split" Error,
    EmptyShard "empty-shard" Warning,
    ReaderExempt "reader-exempt" Warning,
    ShapeIgnored "shape-ignored" Warning,
    TiedLayouts "tied-layouts" Error,
    NoMatch "no-match" Warning,
    UnevenShard "uneven-shard" Note,

    BadStyle "bad-style" Error,
    PytorchDiffers "pytorch-differs" Note,
    HeadsSplit "heads-split" Error,
    LayoutMismatch "layout-mismatch" Error,
    StageMismatch "stage-mismatch" Error,
    GradPartial "grad-partial" Error,
    GradOvercounted "grad-overcounted" Error,
    CostlyReshard "costly-reshard" Warning,
    CutOutput "cut-output" Warning,
    Retied "retied" Note,
    NoGradient "no-gradient" Note,
    UnknownGradient "unknown-gradient" Warning,
    WrongGradient "wrong-gradient" Error,
    FixedView "fixed-view" Note,
    FewMicrobatches "few-microbatches" Note,
    BadSchedule "bad-schedule" Error,
    OverMemory "over-memory" Error,

    LocalShapes "local-shapes" Error,
    BroadcastOverwrites "broadcast-overwrites" Warning,
    CopiesJoined "copies-joined" Warning,
    RanksSorted "ranks-sorted" Warning,
    OddSbp "odd-sbp" Warning,

    NoGpu "no-gpu" Error,
    GpuFailed "gpu-failed" Error,
    GpuMismatch "gpu-mismatch" Error,

    BadModel "bad-model" Error,
    BadGraph "bad-graph" Error,
    UnknownOp "unknown-op" Warning,
    BadWeights "bad-weights" Error,
    OpFailed "op-failed" Error,
    Diverged "diverged" Error,
    NonFinite "non-finite" Warning,
    FixedSizes "fixed-sizes" Warning,
    UnusedWeights "unused-weights" Warning,
    TiedDiffer "tied-differ" Warning,
    TiedAcrossStages "tied-across-stages" Note,
    MixedParameters "mixed-parameters" Note,
    FsdpDtypes "fsdp-dtypes" Error,
    UntrainedTokens "untrained-tokens" Warning,
    RandomWeights "random-weights" Note,
    RandomInputs "random-inputs" Note,
    ReducedRun "reduced-run" Note,
    SavedLayout "saved-layout" Warning,
    BadCapture "bad-capture" Error,
    RanksMissing "ranks-missing" Error,
    TpDataDiffers "tp-data-differs" Error,
    DpDataSame "dp-data-same" Error,
    ReplicasDrifted "replicas-drifted" Error,
    BatchDiffers "batch-differs" Error,
    PlacementDiffers "placement-differs" Error,
    OutputDiffers "output-differs" Error,
    NotCompared "not-compared" Note,
    BadOperands "bad-operands" Error,
    BadTokenizer "bad-tokenizer" Error,
    NoTokenizer "no-tokenizer" Error,
    TokenizerDiffers "tokenizer-differs" Note,
    PadFallback "pad-fallback" Note,

    PadIsEos "pad-is-eos" Note,
    NoGenerationMarkers "no-generation-markers" Note,

    BadFile "bad-file" Error,
    TitleRows "title-rows" Note,
    StrayQuotes "stray-quotes" Note,
    NoHeader "no-header" Note,
    MixedColumn "mixed-column" Note,
    OtherSeparator "other-separator" Note,
    BlankRows "blank-rows" Note,
    ReadAsNull "read-as-null" Note,
    FilesLeftOut "files-left-out" Note,
    ShardsMissing "shards-missing" Warning,
    ShardsDiffer "shards-differ" Warning,
    NarrowIds "narrow-ids" Warning,

    BadRow "bad-row" Error,
    RaggedField "ragged-field" Error,
    MissingField "missing-field" Error,
    FieldMismatch "field-mismatch" Error,
    FieldDropped "field-dropped" Warning,
    SchemaMismatch "schema-mismatch" Error,
    TokenOutOfRange "token-out-of-range" Error,
    LabelOutOfRange "label-out-of-range" Error,
    NoTrainedTokens "no-trained-tokens" Error,
    OverLength "over-length" Error,
    Truncated "truncated" Note,
    PastPositions "past-positions" Note,
    MaskTruncated "mask-truncated" Error,
    EosNotTrained "eos-not-trained" Warning,
    RepliesNotTrained "replies-not-trained" Warning,
    BoundaryMoved "boundary-moved" Warning,
    LeftOut "left-out" Warning,
    UnknownRole "unknown-role" Warning,
    EmptyReply "empty-reply" Warning,
    EosInText "eos-in-text" Note,
    ReasoningDropped "reasoning-dropped" Warning,
    ReasoningTags "reasoning-tags" Warning,
    ArgumentsDoubleEncoded "arguments-double-encoded" Warning,
    ContentAsRepr "content-as-repr" Warning,
    SamePair "same-pair" Warning,
    NullPadded "null-padded" Warning,
    MarkerNotToken "marker-not-token" Note,
    MediaMissing "media-missing" Error,
    MediaCount "media-count" Error,
    BadImage "bad-image" Warning,
    NotScored "not-scored" Warning,
    LogDiffers "log-differs" Warning,
    UnusedColumn "unused-column" Note,
    LabelsShifted "labels-shifted" Warning,
    SpecialInText "special-in-text" Note,
    BrokenEncoding "broken-encoding" Note,
    RepeatedText "repeated-text" Note,
    VaryingShapes "varying-shapes" Warning,
    DoubleBos "double-bos" Warning,
    GlmOddity "glm-oddity" Warning,
    PackingNoReset "packing-no-reset" Warning,
    DuplicateInput "duplicate-input" Warning,
    UnknownTokens "unknown-tokens" Note,
    ControlCharacters "control-characters" Note,
    DuplicateRows "duplicate-rows" Note,
    NoEos "no-eos" Note,
    Padding "padding" Note,
    LabelBalance "label-balance" Note,
    UnequalLabelCounts "unequal-label-counts" Note,
    RowsDropped "rows-dropped" Note,
    EpochsRepeat "epochs-repeat" Warning,
    NoDpAxis "no-dp-axis" Warning,
    NoSteps "no-steps" Error,
    UnequalSteps "unequal-steps" Error,
    RowsRepeated "rows-repeated" Warning,
}
