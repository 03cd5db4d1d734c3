! solver [STEPS]: Burgers' equation on periodic square patches, which OpenMP threads share out. It prints a checksum.
! gfortran takes both its allocatable and its automatic arrays from malloc.
program solver
  use, intrinsic :: iso_fortran_env, only: real64
  implicit none

  type :: patch
    real(real64), allocatable :: u(:, :)
  end type patch

  integer, parameter :: patch_count = 48
  real(real64), parameter :: time_step = 0.1_real64, viscosity = 0.5_real64
  type(patch) :: patches(patch_count)
  character(32) :: argument
  integer :: p, step, steps

  steps = 30
  if (command_argument_count() > 0) then
    call get_command_argument(1, argument)
    read (argument, *) steps
  end if

  !$omp parallel do schedule(static, 1)
  do p = 1, patch_count
    call start(patches(p), 32 + 32*mod(p/2, 7))
  end do
  do step = 1, steps
    !$omp parallel do schedule(static, 1)
    do p = 1, patch_count
      call advance(patches(p))
    end do
  end do
  print '(es22.15)', sum([(sum(patches(p)%u**2), p=1, patch_count)])

contains

  subroutine start(this, n)
    type(patch), intent(out) :: this
    integer, intent(in) :: n
    real(real64), parameter :: turn = 8*atan(1.0_real64)
    integer :: i, j
    allocate (this%u(n, n))
    do concurrent(j=1:n, i=1:n)
      this%u(i, j) = 0.5_real64 + 0.25_real64*sin(turn*i/n)*cos(turn*j/n)
    end do
  end subroutine start

  ! One step of Heun's method. The new solution takes the place of the old.
  subroutine advance(this)
    type(patch), intent(inout) :: this
    real(real64), allocatable :: stage(:, :), next(:, :)
    allocate (stage, next, mold=this%u)
    stage = this%u + time_step*tendency(this%u, size(this%u, 1))
    next = (this%u + stage + time_step*tendency(stage, size(stage, 1)))/2
    call move_alloc(next, this%u)
  end subroutine advance

  function tendency(u, n) result(change)
    integer, intent(in) :: n
    real(real64), intent(in) :: u(n, n)
    real(real64) :: change(n, n), padded(0:n + 1, 0:n + 1), east(0:n, n), north(n, 0:n)
    padded(1:n, 1:n) = u
    padded(0, 1:n) = u(n, :)
    padded(n + 1, 1:n) = u(1, :)
    padded(1:n, 0) = u(:, n)
    padded(1:n, n + 1) = u(:, 1)
    east = flux(padded(0:n, 1:n), padded(1:n + 1, 1:n))
    north = flux(padded(1:n, 0:n), padded(1:n, 1:n + 1))
    change = east(0:n - 1, :) - east(1:n, :) + north(:, 0:n - 1) - north(:, 1:n)
  end function tendency

  elemental real(real64) function flux(left, right)
    real(real64), intent(in) :: left, right
    flux = (left**2 + right**2)/4 - viscosity*(right - left)
  end function flux

end program solver
