"""Building and delivering the images that an Instance needs and the cluster does not have."""

import tempfile
from pathlib import Path

from jr2_trio.cluster.converge.needs import Needs
from jr2_trio.cluster.images.delivery import ImageDelivery
from jr2_trio.cluster.images.map import ImageMap, runs_as_root
from jr2_trio.cluster.images.pins import instance_requirements
from jr2_trio.cluster.images.recipes import Recipe, kit_recipe, orchestrator_recipe, sandbox_recipe
from jr2_trio.wire.errors import LoadError


async def prepare_images(needs: Needs, delivery: ImageDelivery, deployed: ImageMap | None) -> ImageMap:
    """An image that `deployed` names is taken to be on the cluster, unless the delivery is forced."""
    cluster, instance = needs.config.cluster, needs.config.name
    users = {} if deployed is None or delivery.force else dict.fromkeys(deployed.by_role().values(), "")
    users |= {ref: user for ref, user in (deployed.sandbox_user if deployed else {}).items() if ref in users}

    async def delivered(recipe: Recipe | str) -> str:
        if isinstance(recipe, str):
            return recipe
        if (ref := delivery.ref(recipe)) not in users:
            users[ref] = await delivery.deliver(recipe)
        return ref

    recipes = {name: sandbox_recipe(folder, instance) for name, folder in needs.image_folders().items()}
    requirements = instance_requirements(needs.root)
    with tempfile.TemporaryDirectory(prefix="jr2-build-") as scratch:
        recipe = cluster.kit_image or kit_recipe(Path(scratch), cluster.base_image)
        kit = orchestrator = await delivered(recipe)
        if requirements:
            orchestrator = await delivered(orchestrator_recipe(Path(scratch), recipe, instance, requirements))
    sandbox = {name: await delivered(recipe) for name, recipe in recipes.items()}
    images = ImageMap(
        harness=kit,
        custodian=kit,
        operator=kit,
        orchestrator=orchestrator,
        sandbox=sandbox,
        sandbox_user={ref: users[ref] for ref in sandbox.values()},
    )
    _refuse_root(needs, images)
    return images


def _refuse_root(needs: Needs, images: ImageMap) -> None:
    """A User Container may be root; an image that jr2's programs run in may not."""
    for options in needs.workspaces:
        for image in (options.image, options.effector_image or options.image):
            ref = images.built(image)
            if ref and (user := images.sandbox_user[ref]) and (problem := runs_as_root(ref, user)):
                raise LoadError(f"{options.inner.id}: {problem}")
