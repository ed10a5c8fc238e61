"""A round of StyleGAN2 or R3GAN at 32 pixels in eager PyTorch, with gantrain's layers and sizes."""

import torch
from common import BATCH, CASE, DATA, LATENT, ROUNDS, WARM_UP, WIDTH, tick
from torch import nn
from torch.nn import functional as fn

TAPS = torch.tensor([1.0, 3, 3, 1])
FILTER = torch.outer(TAPS, TAPS)[None, None] / 64


def blur(x, edge, stride=1):
    return fn.conv2d(x, FILTER.repeat(x.shape[1], 1, 1, 1), None, stride, edge, groups=x.shape[1])


def up(x):
    kernel = 4 * FILTER.repeat(x.shape[1], 1, 1, 1)
    return fn.conv_transpose2d(x, kernel, None, 2, 1, groups=x.shape[1])


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


class Equalized(nn.Module):
    """Dense if `size` is 0. The activation's gain goes into the weights."""

    def __init__(self, inputs, outputs, size=0, stride=1, gain=2**0.5):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs, *[size] * (2 if size else 0)))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.size, self.stride, self.gain = size, stride, gain

    def forward(self, x):
        weights = self.weight * (self.gain / self.weight[0].numel() ** 0.5), self.bias * self.gain
        if not self.size:
            return fn.linear(x, *weights)
        return fn.conv2d(x, *weights, self.stride, self.size // 2 * (self.stride == 1))


def activated(*args, **kwargs):
    return nn.Sequential(Equalized(*args, **kwargs), nn.LeakyReLU(0.2))


class Modulated(nn.Module):
    def __init__(self, outputs, size, doubles=False):
        super().__init__()
        self.affine, self.doubles = Equalized(LATENT, WIDTH, gain=1), doubles
        self.weight = nn.Parameter(torch.randn(outputs, WIDTH, size, size))
        self.bias, self.strength = (
            nn.Parameter(torch.zeros(outputs, 1, 1)),
            nn.Parameter(torch.zeros(())),
        )

    def forward(self, x, w):
        style, kernel = self.affine(w) + 1, self.weight / self.weight[0].numel() ** 0.5
        x = x * style[..., None, None]
        if self.doubles:
            x = blur(fn.conv_transpose2d(x, 4 * kernel.transpose(0, 1), stride=2), 1)
        else:
            x = fn.conv2d(x, kernel, padding="same")
        if kernel.shape[-1] == 1:
            return x + self.bias
        scales = 2**0.5 * torch.rsqrt(style**2 @ (kernel**2).sum((2, 3)).T + 1e-8)
        noise = self.strength * torch.randn(len(x), 1, *x.shape[2:])
        return fn.leaky_relu(torch.addcmul(self.bias + noise, x, scales[..., None, None]), 0.2)


class StyleGenerator(nn.Module):
    def __init__(self):
        super().__init__()
        self.mapping = nn.Sequential(activated(LATENT, LATENT), activated(LATENT, LATENT))
        self.grid = nn.Parameter(torch.randn(1, WIDTH, 4, 4))
        self.doubling = nn.ModuleList(Modulated(WIDTH, 3, True) for _ in range(3))
        self.plain = nn.ModuleList(Modulated(WIDTH, 3) for _ in range(4))
        self.colours = nn.ModuleList(Modulated(3, 1) for _ in range(4))

    def forward(self, noise):
        w = self.mapping(fn.normalize(noise) * LATENT**0.5)
        image = self.colours[0](x := self.plain[0](self.grid, w), w)
        for level in range(1, 4):
            x = self.plain[level](self.doubling[level - 1](x, w), w)
            image = up(image) + self.colours[level](x, w)
        return image


class Sum(nn.Module):
    def __init__(self, first, *second):
        super().__init__()
        self.first, self.second = first, nn.Sequential(*second)

    def forward(self, x):
        return self.first(x) + self.second(x)


def with_spread(x):
    spread = (x.reshape(4, len(x) // 4, -1).var(0, correction=0) + 1e-8).sqrt().mean(1).repeat(4)
    return torch.cat([x, spread[:, None, None, None].expand(-1, 1, 4, 4)], 1)


def style_block():
    skip = nn.Sequential(Apply(lambda x: blur(x, 1, 2)), Equalized(WIDTH, WIDTH, 1, gain=0.5**0.5))
    halving = Apply(lambda x: blur(x, 2)), activated(WIDTH, WIDTH, 3, 2, gain=1)
    return Sum(skip, activated(WIDTH, WIDTH, 3), *halving)


def r3gan_stages(resample):
    inner, stages = 2 * WIDTH, []
    for block in range(8):
        stages += [Apply(resample)] * (block in (2, 4, 6))
        grouped = nn.Conv2d(inner, inner, 3, padding=1, groups=WIDTH // 8)
        hidden = nn.Conv2d(WIDTH, inner, 1), nn.LeakyReLU(0.2), grouped, nn.LeakyReLU(0.2)
        stages.append(Sum(nn.Identity(), *hidden, nn.Conv2d(inner, WIDTH, 1, bias=False)))
    return stages


class Basis(nn.Module):
    def __init__(self):
        super().__init__()
        self.grid, self.dense = (
            nn.Parameter(torch.randn(WIDTH, 4, 4)),
            nn.Linear(LATENT, WIDTH, False),
        )

    def forward(self, noise):
        return self.grid * self.dense(noise)[..., None, None]


if CASE == "stylegan2":
    generator = StyleGenerator()
    discriminator = nn.Sequential(
        *(activated(3, WIDTH, 1), style_block(), style_block(), style_block()),
        *(Apply(with_spread), activated(WIDTH + 1, WIDTH, 3), nn.Flatten()),
        *(activated(16 * WIDTH, WIDTH), Equalized(WIDTH, 1, gain=1)),
    )
else:
    generator = nn.Sequential(Basis(), *r3gan_stages(up), nn.Conv2d(WIDTH, 3, 1, bias=False))
    discriminator = nn.Sequential(
        *(nn.Conv2d(3, WIDTH, 1, bias=False), *r3gan_stages(lambda x: blur(x, 1, 2))),
        *(
            nn.Conv2d(WIDTH, WIDTH, 4, groups=WIDTH, bias=False),
            nn.Flatten(),
            nn.Linear(WIDTH, 1, False),
        ),
    )
data = torch.from_numpy(DATA).permute(0, 3, 1, 2).contiguous()
adams = {
    net: torch.optim.Adam(net.parameters(), 2e-4, (0.5, 0.999))
    for net in (generator, discriminator)
}


def step(network, loss):
    network.zero_grad()
    loss.mean().backward(inputs=list(network.parameters()))
    adams[network].step()


def real():
    return data[torch.randint(len(data), [BATCH])]


def slopes(logits, images):
    (gradient,) = torch.autograd.grad(logits.sum(), images, create_graph=True)
    return 0.05 * gradient.square().sum((1, 2, 3))[:, None]


for number in range(WARM_UP + ROUNDS):
    logits = discriminator(generator(torch.randn(BATCH, LATENT)))
    with torch.no_grad():
        rivals = discriminator(real()) if CASE == "r3gan" else 0
    step(generator, fn.softplus(rivals - logits))

    with torch.no_grad():
        images = real(), generator(torch.randn(BATCH, LATENT))
    penalized = 2 if CASE == "r3gan" else number % 16 == 0
    logits = [discriminator(x.requires_grad_(i < penalized)) for i, x in enumerate(images)]
    if CASE == "r3gan":
        loss = fn.softplus(logits[1] - logits[0]) + sum(map(slopes, logits, images))
    else:
        loss = fn.softplus(-logits[0]) + fn.softplus(logits[1])
        loss = loss + 16 * slopes(logits[0], images[0]) if penalized else loss
    step(discriminator, loss)
    tick()
