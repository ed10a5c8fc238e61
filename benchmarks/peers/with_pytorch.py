import torch
from common import BATCH, DATA, LATENT, MLP, PENALTY, ROUNDS, WARM_UP, tick
from torch import nn
from torch.nn.functional import softplus

data = torch.from_numpy(DATA)
if MLP:
    generator, discriminator = (
        nn.Sequential(
            nn.Linear(2, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, n)
        )
        for n in (2, 1)
    )
else:
    data = data.permute(0, 3, 1, 2).contiguous()
    generator = nn.Sequential(
        *(nn.Linear(LATENT, 7 * 7 * 128), nn.BatchNorm1d(7 * 7 * 128), nn.ReLU()),
        nn.Unflatten(1, (128, 7, 7)),
        *(nn.ConvTranspose2d(128, 64, 4, 2, 1), nn.BatchNorm2d(64), nn.ReLU()),
        *(nn.ConvTranspose2d(64, 1, 4, 2, 1), nn.Tanh()),
    )
    discriminator = nn.Sequential(
        *(nn.Conv2d(1, 64, 4, 2, 1), nn.LeakyReLU(0.2)),
        *(nn.Conv2d(64, 128, 4, 2, 1), nn.LeakyReLU(0.2)),
        *(nn.Flatten(), nn.Linear(7 * 7 * 128, 1)),
    )
adams = {
    net: torch.optim.Adam(net.parameters(), 2e-4, (0.5, 0.999))
    for net in (generator, discriminator)
}


def step(network, loss):
    network.zero_grad()
    loss.backward(inputs=list(network.parameters()))
    adams[network].step()


for _ in range(WARM_UP + ROUNDS):
    step(generator, softplus(-discriminator(generator(torch.randn(BATCH, LATENT)))).mean())
    real = data[torch.randint(len(data), [BATCH])]
    with torch.no_grad():
        generated = generator(torch.randn(BATCH, LATENT))
    loss = softplus(-discriminator(real)).mean() + softplus(discriminator(generated)).mean()
    if PENALTY:
        mixed = torch.lerp(real, generated, torch.rand(BATCH, 1, 1, 1)).requires_grad_()
        (slopes,) = torch.autograd.grad(discriminator(mixed).sum(), mixed, create_graph=True)
        loss += 10 * ((slopes.flatten(1).norm(dim=1) - 1) ** 2).mean()
    step(discriminator, loss)
    tick()
