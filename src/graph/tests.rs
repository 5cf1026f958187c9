use super::*;
use crate::args;
use crate::diagnostic::Result;

type Forward = dyn Fn(&mut Tracer, &Args) -> Result<Vec<Node>>;

struct Block(Box<Forward>);

impl Module for Block {
    fn class(&self) -> &str {
        "Block"
    }

    fn forward(&self, t: &mut Tracer, args: &Args) -> Result<Vec<Node>> {
        self.0(t, args)
    }
}

fn block(forward: impl Fn(&mut Tracer, &Args) -> Result<Vec<Node>> + 'static) -> Block {
    Block(Box::new(forward))
}

/// Calls `op` on float tensors of `shapes` and then `rest`, and gives its type and its rule.
fn rule_of(op: &'static str, shapes: &[&[usize]], rest: Args) -> Result<String> {
    let inputs: Vec<_> = shapes.iter().map(|shape| (DType::F32, shape.to_vec())).collect();
    let graph = crate::testing::single_op(op, &inputs, |nodes| {
        let mut args = rest.clone();
        args.positional.splice(0..0, nodes.iter().copied().map(Arg::Node));
        args
    })?;
    let (id, last) = graph.exprs().last().unwrap();
    let rule = last.rule().unwrap();
    Ok(format!("{}: {rule}", graph.outputs_text(id)))
}

#[test]
fn all_six_kinds_are_recorded_with_their_arguments_as_written() {
    let scale = || {
        block(|t, args| {
            let [a, b] = args.nodes()?;
            let weight = t.parameter("weight", DType::F32, &[4])?;
            let [scaled] = t.apply("mul", args![a, weight])?;
            Ok(vec![scaled, b])
        })
    };
    let model = block(move |t, args| {
        let [x] = args.nodes()?;
        let [a, b] =
            t.child("scale", &scale(), args![[x]; other = Tensor::new(&[1, 4], &[1f32; 4])?])?;
        let [joined] = t.function("cat", args![[a, b]; dim = 0])?;
        let [summed] = t.method(joined, "sum", args![; keepdim = false, dim = 1])?;
        let flatten = block(|t, args| {
            Ok(t.method::<1>(args.nodes::<1>()?[0], "reshape", args![-1, 1])?.into())
        });
        Ok(t.untraced::<1>(&flatten, args![summed])?.into())
    });
    let graph = Graph::trace(&model, &[("x", DType::F32, &[2, 4])]).unwrap();
    insta::assert_snapshot!(graph, @r#"
    %self = Input(self)  Block
    %x = Input(x)  f32[2,4]
    %2 = Constant(f32[1,4] [1.0, 1.0, 1.0, 1.0])  f32[1,4]
    %scale = GetAttr(%self, "scale")  Block
    %9, %10 = CallMethod(%scale, __call__)([%x], other=%2)  f32[2,4], f32[1,4]
      %self = Input(self)  Block
      %5 = Input(input)  f32[2,4]
      %6 = Input(other)  f32[1,4]
      %weight = GetAttr(%self, "weight")  f32[4]
      %8 = MUL(%5, %weight)  f32[2,4]
    %11 = cat([%9, %10], dim=0)  f32[3,4]
    %12 = CallMethod(%11, sum)(keepdim=False, dim=1)  f32[3]
    %13 = Constant(Block)  Block
    %17 = CallMethod(%13, __call__)(%12)  f32[3,1]
      %self = Input(self)  Block
      %15 = Input(input)  f32[3]
      %16 = CallMethod(%15, reshape)(-1, 1)  f32[3,1]
    return %17
    "#);
}

#[test]
fn a_module_called_twice_has_its_weights_once() {
    let model = block(|t, _| {
        let inner = block(|t, _| Ok(vec![t.parameter("weight", DType::F32, &[3, 5])?]));
        t.child::<1>("inner", &inner, args![])?;
        Ok(t.child::<1>("inner", &inner, args![])?.into())
    });
    assert_eq!(Graph::trace(&model, &[]).unwrap().parameters(), 15);
}

#[test]
fn shapes_follow_from_factors() {
    let attention = "scaled_dot_product_attention";
    for (op, shapes, rest, want) in [
        (
            "linear",
            &[&[2, 5, 4][..], &[7, 4], &[7]][..],
            args![],
            "f32[2,5,7]: [a,b,c], [d,c], [d] -> [a,b,d]; reduces c; linear in input, weight; adds \
             bias",
        ),
        (
            "add",
            &[&[3, 1], &[2, 1, 4]],
            args![],
            "f32[2,3,4]: [b,1], [a,1,c] -> [a,b,c]; adds input, other",
        ),
        ("add", &[&[3]], args![1.0], "f32[3]: [a] -> [a]"),
        ("view", &[&[2, 12]], args![2, -1, 4], "f32[2,3,4]: [a,b*c] -> [a,b,c]; linear in input"),
        (
            "view",
            &[&[6, 4, 5]],
            args![[4, 6, 5]],
            "f32[4,6,5]: [a*b,e,f] -> [a*c,d,f]; keeps whole b, c, d, e; linear in input",
        ),
        (
            "sum",
            &[&[2, 3]],
            args![-1, true],
            "f32[2,1]: [a,b] -> [a,1]; reduces b; linear in input",
        ),
        (
            attention,
            &[&[2, 6, 5, 8], &[2, 3, 7, 8], &[2, 3, 7, 4]],
            args![; enable_gqa = true],
            "f32[2,6,5,4]: [a,b*c,d,f], [a,b,e,f], [a,b,e,g] -> [a,b*c,d,g]; keeps whole e, f; \
             linear in value",
        ),
    ] {
        assert_eq!(rule_of(op, shapes, rest).unwrap(), want);
    }
}

#[test]
fn any_reshape_keeps_its_shape_through_factoring() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..300 {
        let primes: Vec<_> =
            (0..random.usize(..6)).map(|_| [2, 2, 3, 5][random.usize(..4)]).collect();
        let [from, to] = [(); 2].map(|()| {
            let mut shape = vec![1; random.usize(1..5)];
            let ndim = shape.len();
            primes.iter().for_each(|prime| shape[random.usize(..ndim)] *= prime);
            shape
        });
        let written = Arg::List(to.iter().map(|&size| size.into()).collect());
        let got = rule_of("reshape", &[&from], args![written]).unwrap();
        assert!(
            got.starts_with(&format!("f32{to:?}:").replace(' ', "")),
            "{from:?} to {to:?}: {got}"
        );
    }
}

#[test]
fn operands_that_do_not_fit_are_named() {
    for (op, shapes, rest, want) in [
        (
            "linear",
            &[&[2, 5][..], &[7, 4]][..],
            args![],
            "linear: `input` has shape [2,5], but must be [2,4]",
        ),
        ("mul", &[&[2, 3], &[4]], args![], "mul: `other` has shape [4], but must be [3]"),
        ("view", &[&[2, 5]], args![-1, 4], "view: f32[2,5] cannot be viewed as [-1,4]"),
        ("view", &[&[4]], args![-1, -1], "view: f32[4] cannot be viewed as [-1,-1]"),
        ("transpose", &[&[2, 5]], args![0, 2], "transpose: `dim1` must be among 2 dims"),
        ("gelu", &[&[2]], args!["tan"], "gelu: `approximate` must be \"none\" or \"tanh\""),
        ("sum", &[&[2]], args![0; dim = 0], "sum: `dim` is no parameter, or is given twice"),
    ] {
        assert_eq!(rule_of(op, shapes, rest).unwrap_err().message, want);
    }
}

#[test]
fn a_weight_keeps_its_name_from_an_op_or_an_input_that_has_it() {
    let model = block(|t, args| {
        t.function::<1>("mean", args![args.nodes::<1>()?[0]])?;
        Ok(vec![t.parameter("mean", DType::F32, &[3])?, t.parameter("x", DType::F32, &[5])?])
    });
    let graph = Graph::trace(&model, &[("x", DType::F32, &[2])]).unwrap();
    let names: Vec<_> = graph.exprs().map(|(_, expr)| &expr.name).collect();
    assert_eq!(names, ["self", "x_1", "mean_1", "mean", "x"]);
    assert_eq!(graph.parameters(), 3 + 5);
    let saved = graph.to_file().unwrap();
    assert_eq!(Graph::from_file("saved".as_ref(), &saved).unwrap().to_string(), graph.to_string());
}
