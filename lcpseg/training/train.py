"""Train a model on labelled scans and write it to a file."""

import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from lcpseg.container import CURRENT_REVISION, read_checkpoint_revision
from lcpseg.errors import LcpsegError, SettingsError
from lcpseg.files import Paths, clear_partial_outputs, to_paths, validate_output_path
from lcpseg.nn.devices import use_one_torch_thread
from lcpseg.nn.model import Model, ModelSettings, load_model, serialise_settings
from lcpseg.options import PredictOptions
from lcpseg.progress import SILENT, Progress
from lcpseg.threads import limit_kernel_threads
from lcpseg.training.cache import compute_digest
from lcpseg.training.checkpoint import Checkpoint
from lcpseg.training.cluster import join_process_group
from lcpseg.training.dataset import Dataset, prepare_dataset
from lcpseg.training.derive import validate_network_settings
from lcpseg.training.inheritance import can_inherit_refiner, find_new_classes
from lcpseg.training.loop import TrainingRun
from lcpseg.training.metrics_log import MetricsLogger
from lcpseg.training.objects.task import prepare_objects
from lcpseg.training.recipe import Recipe, serialise_recipe
from lcpseg.training.refining import fit_refiner
from lcpseg.training.replay import prepare_replay
from lcpseg.training.scenes import SceneTask
from lcpseg.training.selection import ModelSelector
from lcpseg.training.task import TrainingTask
from lcpseg.training.transfer import inherit_refiner, inherit_weights, validate_unchanged_network

ADAPTATION_RATE = 0.001  # the learning rate where the starting model has nearly all classes of the scans
MAX_NEW_CLASS_SHARE = 0.02  # of the labels; above it, the loop's higher fine-tuning rate applies


def train(
    inputs: Paths,
    output: str | Path,
    *,
    recipe: Recipe | None = None,
    validation: str | Path | None = None,
    init: str | Path | None = None,
    minutes: float = 30.0,
    cache: str | Path | None = None,
    device: str | None = None,
    threads: int | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Model:
    """Train on the labelled `inputs` for `minutes`, starting from the model `init` if it is set.

    Write the model to `output`, with a metrics log and a learning curve in the same directory. An
    interrupted run leaves a checkpoint there too, from which the same call resumes.
    """
    paths, output, recipe = to_paths(inputs), Path(output), recipe or Recipe()
    only_refines = minutes == 0 and init and recipe.refine_ground
    if not (0 < minutes < math.inf or only_refines):
        raise SettingsError(
            f"minutes must be positive, not {minutes}; 0 needs --init and a recipe with refine_ground"
        )
    if output.suffix != ".safetensors":
        raise SettingsError(f"{output}: the name of a model must end in .safetensors")
    if cache and recipe.task not in (None, "scene"):
        raise SettingsError("objects are held in memory; drop --cache")
    validate_output_path(output, overwrite)
    start = load_model(init) if init else None
    start_settings = start.settings if start else None
    if start_settings:
        validate_network_settings(recipe, start_settings)
    validation_path = Path(validation) if validation else None
    checkpoint_path = output.with_suffix(".checkpoint")
    revision = read_checkpoint_revision(checkpoint_path) if minutes else CURRENT_REVISION
    # The model whose classes are replayed, and with which the result is compared.
    teacher = start if minutes and revision.has_inheritance else None

    with (
        join_process_group(device, threads) as cluster,
        limit_kernel_threads(cluster.cores),
        use_one_torch_thread(),
    ):
        progress = progress if cluster.is_rank_zero else SILENT
        with _open_cache_directory(cache, checkpoint_path) as cache_directory:
            with cluster.run_rank_zero_first():
                clear_partial_outputs(checkpoint_path)
                task: TrainingTask
                if recipe.task in (None, "scene"):
                    dataset = prepare_dataset(
                        paths, validation_path, recipe, start, cache_directory, progress, revision
                    )
                    replay = []
                    if teacher and dataset.same_scheme and recipe.replay != 0:
                        replay = prepare_replay(dataset, teacher, cache_directory, cluster.cores, progress)
                    task = SceneTask(dataset, recipe, replay)
                else:
                    task = prepare_objects(
                        paths, validation_path, recipe, start_settings, cluster.cores, progress
                    )
            if start and only_refines:
                validate_unchanged_network(task.settings, start.settings)
            model = _build_model(task.settings, start, recipe.seed)
            for line in task.describe():
                progress.say(line)
            millions = sum(parameter.numel() for parameter in model.network.parameters()) / 1e6
            progress.say(f"Network: {task.settings.architecture.network}, {millions:.1f} M parameters")

            identity = _compute_run_identity(task, recipe, start)
            selector = None
            if teacher and isinstance(task, SceneTask):
                if _is_adaptation(task.dataset, teacher):
                    recipe = replace(recipe, learning_rate=recipe.learning_rate or ADAPTATION_RATE)
                    task.keeps_best = False  # validation noise exceeds the differences between reports
                if cluster.is_rank_zero:
                    options = PredictOptions(device=str(cluster.device), threads=cluster.cores)
                    selector = ModelSelector(teacher, task.dataset, options, progress)
            logger = MetricsLogger(
                output.with_suffix(".metrics.jsonl"),
                output.with_suffix(".curve.png"),
                task.score_names,
                progress,
            )
            model.network.to(cluster.device)
            checkpoint = Checkpoint(checkpoint_path, revision.run_prefix + identity)
            run = TrainingRun(
                model, start_settings, task, recipe, 60 * minutes, cluster, checkpoint, logger, progress
            )
            if minutes:
                run.execute()
            trained = model
            if selector:
                model = selector.select_weights(model)
                if model.settings.architecture == trained.settings.architecture:
                    trained.network.load_state_dict(model.network.state_dict())
            cluster.broadcast_weights(trained.network.to(cluster.device))  # only rank 0 has the best weights
            model.network.cpu().requires_grad_(True).zero_grad()
            if recipe.refine_ground and isinstance(task, SceneTask):
                model = fit_refiner(model, task, cluster.cores, progress)
            if cluster.is_rank_zero:
                model.save(output)
            if cluster.is_rank_zero and minutes:
                checkpoint_path.unlink(missing_ok=True)
                logger.write_curve(run.state.position)
                progress.say(f"Wrote {output}, {logger.log_path.name} and {logger.curve_path.name}")
            else:
                progress.say(f"Wrote {output}")
    return model


def _build_model(settings: ModelSettings, start: Model | None, seed: int) -> Model:
    """Return a model with random weights from `seed`, except those that it inherits from `start`."""
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        model = Model.build_untrained(settings)
    if start:
        inherit_weights(model, start)
        if model.refiner and can_inherit_refiner(settings, start.settings):
            inherit_refiner(model, start)
    return model


def _compute_run_identity(task: TrainingTask, recipe: Recipe, start: Model | None) -> str:
    """Return the digest that a checkpoint must have for this run to resume from it."""
    weight_sums = [tensor.double().sum().item() for tensor in start.network.parameters()] if start else []
    return compute_digest(
        task.identity, serialise_recipe(recipe), serialise_settings(task.settings), weight_sums
    )


def _is_adaptation(dataset: Dataset, start: Model) -> bool:
    """Whether `start` already has the architecture and nearly all of the classes that `dataset` needs."""
    new_classes, label_map = find_new_classes(dataset.settings.classes, start.settings), dataset.label_map
    new_count = sum(label_map.counts[label_map.by_name[name]] for name in new_classes)
    return bool(
        dataset.same_scheme
        and new_count <= MAX_NEW_CLASS_SHARE * label_map.counts[1:].sum()
        and dataset.settings.architecture == start.settings.architecture
    )


@contextmanager
def _open_cache_directory(requested: str | Path | None, checkpoint_path: Path) -> Iterator[Path]:
    """Yield `requested`, or a temporary directory that is kept while `checkpoint_path` can be resumed."""
    if requested:
        yield Path(requested)
        return
    directory = checkpoint_path.with_suffix(".lcpseg-cache")
    try:
        yield directory
    except LcpsegError:
        if not checkpoint_path.exists():
            shutil.rmtree(directory, ignore_errors=True)
        raise
    shutil.rmtree(directory, ignore_errors=True)
