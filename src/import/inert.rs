//! Keys that change neither the batches, the layouts nor the memory. A `*` stands for any text.

pub const TRAINER: &str = "overwrite_output_dir run_name project report_to do_* \
    *learning_rate lr_* warmup_* weight_decay adam_* max_grad_norm optim_args num_train_epochs \
    max_steps eval_* evaluation_strategy per_device_eval_batch_size batch_eval_metrics *_full_eval \
    logging_* log_* save_* hub_* push_to_hub* trackio_* swanlab_* use_swanlab wandb_* disable_tqdm \
    load_best_model_at_end metric_for_best_model greater_is_better resume_from_checkpoint \
    restore_callback_states_from_checkpoint enable_jit_checkpoint dataloader_num_workers \
    dataloader_pin_memory dataloader_persistent_workers dataloader_prefetch_factor ddp_* tf32 \
    local_rank debug include_* skip_memory_metrics prediction_loss_only remove_unused_columns \
    label_names label_smoothing_factor neftune_noise_alpha use_cache \
    full_determinism torch_empty_cache_steps gradient_checkpointing_kwargs trust_remote_code \
    attn_implementation cache_dir lora_alpha lora_dropout use_rslora";

pub const TRL: &str = "env dataset_num_proc dataset_test_split lora_task_type ignore_bias_buffers \
    beta label_smoothing loss_weights ld_alpha f_* use_weighting discopop_tau disable_dropout \
    sync_ref_model ref_model_* precompute_ref_* rpo_alpha router_aux_loss_coef bnb_4bit_* \
    use_bnb_nested_quant lora_r lora_target_modules lora_modules_to_save main_process_* \
    machine_rank node_rank master_* rdzv_* packing_strategy";

pub const AXOLOTL: &str = "model_type tokenizer_type tokenizer_use_fast tokenizer_legacy strict \
    base_model_config is_*_derived_model num_epochs *_per_epoch dataset_prepared_path \
    dataset_processes dataset_num_proc dataset_keep_in_memory test_datasets mlflow_* comet_* \
    use_wandb use_mlflow use_comet use_tensorboard hf_* *_attention flash_attn_* cosine_* \
    early_stopping_patience loss_watchdog_* auto_resume_from_checkpoints gc_steps lora_r \
    lora_target_* lora_modules_to_save lora_fan_in_fan_out lora_model_dir \
    loraplus_* embedding_lr* device_map sample_packing_* fsdp_final_state_dict_type rl_beta \
    heads_k_stride ring_attn_func";

pub const LLAMA_FACTORY: &str = "overwrite_cache preprocessing_* plot_loss flash_attn \
    ignore_pad_token_for_loss predict_with_generate compute_accuracy pref_* dpo_* simpo_gamma \
    kto_* lora_rank lora_target additional_target loraplus_* pissa_* create_new_adapter \
    quantization_method quantization_type double_quantization freeze_* image_* video_* audio_* \
    media_dir low_cpu_mem_usage use_fast_tokenizer use_reentrant_gc print_param_status *_hub_token \
    rope_scaling ray_* resources_per_worker placement_strategy infer_* buffer_size \
    early_stopping_steps moe_aux_loss_coef";

pub const ACCELERATE: &str = "compute_environment debug downcast_bf16 machine_rank main_* rdzv_* \
    same_network tpu_* use_cpu gpu_ids enable_cpu_affinity deepspeed_multinode_launcher \
    deepspeed_host* deepspeed_exclusion_filter deepspeed_inclusion_filter zero3_* gradient_clipping";

pub const FSDP: &str = "*version *auto_wrap_policy *transformer_layer_cls_to_wrap *state_dict_type \
    *cpu_ram_efficient_loading *sync_module_states *use_orig_params *prefetch* *limit_all_gathers";

pub const MEGATRON: &str = "lr lr-* min-lr *weight-decay* clip-grad adam-* sgd-momentum init-method-* \
    *-dropout *-interval eval-* log-* *-log-* tensorboard-* wandb-* save* load* no-load-* no-save-* \
    ckpt-* *-ckpt* async-save auto-detect-ckpt-format finetune pretrained-checkpoint exit-* \
    *loss-scale* hysteresis use-mcore-models transformer-impl use-flash-attn attention-backend \
    attention-softmax-in-fp32 no-*-fusion apply-query-key-layer-scaling apply-layernorm-1p \
    no-query-key-layer-scaling distributed-* overlap-* tp-comm-* ddp-* num-workers data-cache-path \
    data-impl no-mmap-bin-files num-dataset-builder-threads no-create-attention-mask-in-dataloader \
    manual-gc* empty-unused-memory-level profile* use-pytorch-profiler timing-* merge-file \
    use-cpu-initialization no-initialization calculate-per-token-loss no-check-for-nan-in-loss-and-grad \
    check-for-* no-async-tensor-model-parallel-allreduce no-persist-layer-norm deterministic-mode \
    override-opt*scheduler use-checkpoint-opt*scheduler trust-remote-code no-one-logger \
    moe-router-load-balancing-type moe-aux-loss-coeff moe-z-loss-coeff moe-grouped-gemm \
    moe-permute-fusion moe-router-dtype moe-per-layer-logging valid-data-path test-data-path \
    recompute-method recompute-num-layers num-query-groups vocab-size vocab-file tokenizer-model \
    accumulate-allreduce-grads-in-fp32 cross-entropy-fusion-impl \
    moe-token-dispatcher-type expert-tensor-parallel-size rotary-base";
