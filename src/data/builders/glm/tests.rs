//! Checks against GLM's own answers.

use serde_json::{Value, json};

use super::*;
use crate::data::Field;
use crate::data::builders::inputs::Source;
use crate::device::{Device, Pad, Side};
use crate::testing::{cases, typed};

fn recipe(case: &Value, max_length: usize) -> Recipe {
    let usual = json!({"eos": 0, "ENC": 101, "sep": 102, "MASK": 103, "sop": 104});
    let id = |name| typed(&case.get("special").unwrap_or(&usual)[name]);
    Recipe {
        tokenizer: None,
        special: [
            ("eos", id("eos")),
            ("cls", id("ENC")),
            ("sep", id("sep")),
            ("mask", id("MASK")),
            ("sop", id("sop")),
        ]
        .into(),
        pad: Pad { value: 0, side: Side::Right, at_least: 0 },
        max_length,
        position_ids: false,
        truncation_side: Side::Right,
        packing: None,
        cuts_added_tokens: false,
        vocab_size: None,
        classes: None,
        token_field: String::new(),
        stops: Vec::new(),
        folder: Default::default(),
    }
}

fn options(form: Form, args: &Value) -> Options {
    let on = |key| args[key] == true || args["args"][key] == true;
    Options {
        form,
        add_cls: on("add_cls"),
        add_sep: on("add_sep"),
        add_piece: on("add_piece"),
        add_eos: on("add_eos"),
        sentinel_token: on("sentinel_token"),
        no_block_position: on("no_block_position"),
        masked_lm: on("masked_lm"),
        max_position_embeddings: typed::<Option<_>>(&args["args"]["max_position_embeddings"])
            .unwrap_or(0),
        mask_id: typed(&args["mask_id"]),
        max_dec_seq_length: typed::<Option<_>>(&args["max_dec_seq_length"]).unwrap_or(0),
        ..Options::default()
    }
}

fn flat(nested: &Value) -> Vec<i64> {
    nested.as_array().map_or_else(
        || vec![nested.as_f64().unwrap() as i64],
        |items| items.iter().flat_map(flat).collect(),
    )
}

fn values(batch: &Instance, name: &str) -> Vec<i64> {
    batch
        .get(name)
        .unwrap()
        .tensor()
        .unwrap()
        .values()
        .unwrap()
        .into_iter()
        .map(Scalar::as_i64)
        .collect()
}

#[test]
fn the_three_builders_give_glms_lists_and_fail_where_it_does() {
    // GLM's default `args=None` always fails, and a max_length of 0 is refused by the config.
    let usable = |case: &Value| {
        case["args"]["max_seq_length"].as_u64() > Some(0)
            && case["error"]["type"] != "AttributeError"
    };
    for case in ["data/glm_builders.jsonl", "data/glm_builders_nonzero_eos.jsonl"]
        .into_iter()
        .flat_map(|file| cases(file, usable))
    {
        let args = &case["args"];
        let (form, names) = match case["fn"].as_str().unwrap() {
            "build_decoder_input" => (
                Form::Decoder,
                ["dec_text", "", "", "dec_position", "dec_mask", "dec_target", "dec_logit_mask"],
            ),
            name => (
                if name.contains("uni") { Form::Uni } else { Form::Encoder },
                ["text", "types", "padding_mask", "position", "mask", "target", "logit_mask"],
            ),
        };
        let row = json!({
            "text_a": args.get("text_a_ids").unwrap_or(&args["enc_ids"]),
            "text_b": args["text_b_ids"],
            "answer": args["answer_ids"],
            "label": 0,
        });
        let row = Datum::from(&row);
        let source = crate::data::builders::Source {
            file: "".as_ref(),
            has_one_schema: false,
            compares_ids: false,
        };
        let inputs = Inputs::new(row.as_map().unwrap(), &[], source);
        let built =
            build(&inputs, &options(form, args), &recipe(&case, typed(&args["max_seq_length"])));
        assert_eq!(built.is_err(), case.get("error").is_some(), "{case}");
        let Ok(built) = built else { continue };
        let batch = Instance::stack(&[built.instance], &Device::cpu()).unwrap();
        for (name, want) in names
            .into_iter()
            .zip(case["result"].as_array().unwrap())
            .filter(|(name, _)| !name.is_empty())
        {
            assert_eq!(
                batch.has(name).then(|| values(&batch, name)),
                (!want.is_null()).then(|| flat(want)),
                "{name}: {case}"
            );
        }
    }
}

#[test]
fn text_is_cleaned_and_special_tokens_are_counted_as_in_glm() {
    for case in cases("data/glm_builders.jsonl", |case| {
        case["fn"] == "clean_text" && case.get("result").is_some()
    }) {
        assert_eq!(pattern::clean_text(case["args"]["text"].as_str().unwrap()), case["result"]);
    }
    for case in cases("data/glm_builders.jsonl", |case| case["fn"] == "num_special_tokens_to_add") {
        let [text_b, answer] =
            ["text_b_ids", "answer_ids"].map(|key| typed::<Option<Vec<u32>>>(&case["args"][key]));
        assert_eq!(
            layout::special_count(
                text_b.as_deref(),
                answer.as_deref(),
                &options(Form::Encoder, &case["args"])
            ),
            case["result"],
            "{case}"
        );
    }
}

#[test]
fn samples_are_collated_as_in_glm() {
    let field = |written: &Value| match written.get("shape") {
        Some(shape) => {
            let values = flat(&written["data"]).into_iter().map(Scalar::Int);
            Tensor::from_scalars(
                DType::parse(written["dtype"].as_str().unwrap()).unwrap(),
                typed(shape),
                values,
            )
        }
        None => Tensor::new(&[], &flat(written)).unwrap(),
    };
    // A uid is no tensor. And a mask always has a choice dim here, so GLM's failure on one without cannot arise.
    let usable = |case: &Value| {
        case["samples"].is_array()
            && !["uid on first only", "scalar mask with choices"]
                .contains(&case["name"].as_str().unwrap())
    };
    for case in cases("data/glm_collate.jsonl", usable) {
        let tensors = |sample: &Value| {
            sample
                .as_object()
                .unwrap()
                .iter()
                .filter(|(name, _)| *name != "uid")
                .map(|(name, values)| (name.clone(), field(values)))
                .collect::<Vec<_>>()
        };
        let instance = |sample| {
            let mut instance = Instance::new();
            tensors(sample)
                .into_iter()
                .for_each(|(name, tensor)| instance.set(name, Field::Tensor(tensor)));
            instance
        };
        let mut instances: Vec<_> =
            case["samples"].as_array().unwrap().iter().map(instance).collect();
        let batch =
            collate(&mut instances).and_then(|()| Instance::stack(&instances, &Device::cpu()));
        let describe = |(name, tensor): (String, &Tensor)| {
            (name, tensor.dtype(), tensor.shape().to_vec(), tensor.values().unwrap())
        };
        let want = case
            .get("result")
            .map(|result| instance(result).tensors().into_iter().map(describe).collect::<Vec<_>>());
        assert_eq!(
            batch.ok().map(|batch| batch.tensors().into_iter().map(describe).collect()),
            want,
            "{}",
            case["name"]
        );
    }
}

#[test]
fn a_label_is_what_pythons_int_makes_of_it() {
    for case in
        cases("data/glm_collate.jsonl", |case| case["name"].as_str().unwrap().starts_with("label"))
    {
        let label_of = |sample: &Value| {
            let row = crate::testing::row(&sample["build_sample"]);
            let source = Source { file: "".as_ref(), has_one_schema: false, compares_ids: false };
            label(&Inputs::new(&row, &[], source), &Options::default(), &mut Vec::new())
        };
        let labels: Result<Vec<_>> =
            case["args"]["batch"].as_array().unwrap().iter().map(label_of).collect();
        assert_eq!(
            labels.ok(),
            case.get("result").map(|result| flat(&result["label"]["data"])),
            "{}",
            case["name"]
        );
    }
}
